"""Journals, which store tasks between calls."""
