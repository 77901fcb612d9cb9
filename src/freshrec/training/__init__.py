"""The torch loops that train the neural models, and their schedule."""
