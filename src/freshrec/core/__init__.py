"""Events, queries, settings, the clock, the store's port and the plug-in protocols."""
