"""The async and sync clients, which carry out the commands of the core."""
