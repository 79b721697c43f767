"""Several clients pay through the same faults, and their answers are compared with a ledger.

See docs/how-it-works/evidence.md.
"""
