"""Read-only questions about the organisation: its key, wallet, balances, cap and tokens.

The answers inform people and plans. No decision to send a payment rests on them.
"""
