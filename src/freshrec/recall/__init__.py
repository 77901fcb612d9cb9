"""Recall: the channels that offer candidates, and the eligibility check that each candidate passes."""
