"""The tables and queries that the SQLite and PostgreSQL journals share."""
