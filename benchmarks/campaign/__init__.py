"""Several clients meet the same faults, and a ledger judges them.

See docs/how-it-works/campaign.md.
"""
