"""The lifecycle, as generators that yield commands. Start with ``transitions.py``."""
