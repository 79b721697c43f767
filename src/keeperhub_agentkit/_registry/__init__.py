"""The tool registry: describe a function once, and offer it to a model in any framework."""
