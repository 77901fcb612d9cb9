"""State on Redis and SQLite, the embedded log, and a process's replica of the shared models."""
