"""The processes that run the engine: embedded, worker, server and trainer."""
