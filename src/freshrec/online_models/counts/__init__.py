"""Decayed counts: popularity, co-occurrence, cohorts and recent users."""
