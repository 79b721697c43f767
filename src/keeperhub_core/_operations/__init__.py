"""Everything that differs between the kinds of operation, behind the protocol in ``base.py``."""
