"""Applying the user's ``Limits`` to an operation, and the pause switch."""
