"""Containers that the models are made of: slots, arenas, decayed rows and heaps."""
