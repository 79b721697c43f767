"""Several clients meet the same faults, and a ledger judges them. See docs/campaign.md."""
