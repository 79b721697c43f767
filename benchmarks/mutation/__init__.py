"""Mutation testing of the code that decides about money. See docs/how-it-works/evidence.md."""
