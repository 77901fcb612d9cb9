"""The deep rankers as they are served."""
