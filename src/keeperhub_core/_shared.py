"""The helpers that this project's packages share. They are not for users, and change freely."""
