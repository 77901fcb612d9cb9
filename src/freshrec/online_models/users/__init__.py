"""A user's history, and the profile that derives from it."""
