"""The models that learn from each event as it arrives, and the structures that they are made of."""
