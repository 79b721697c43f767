"""The values that users pass in and get back: transfers, limits, outcomes and errors."""
