"""Backup, restore, export and rebuild."""
