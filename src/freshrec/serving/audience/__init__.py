"""The users for an item."""
