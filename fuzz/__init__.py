"""Coverage-guided fuzz targets. See docs/how-it-works/evidence.md.

A target has ``check(data)``, which raises on a finding and otherwise gives the states that the
input reached, and ``DEEP``, the states that its corpus must reach.
"""
