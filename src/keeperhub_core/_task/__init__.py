"""A task's state, the events that change it, and its stored format."""
