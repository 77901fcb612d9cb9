"""Items, their fields, and the index of their words."""
