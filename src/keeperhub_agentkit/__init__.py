"""Payment tools for agents."""
