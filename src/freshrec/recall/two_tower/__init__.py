"""The two-tower model as it is served: towers, item vectors and their index."""
