"""Tree-based Deep Match as it is served."""
