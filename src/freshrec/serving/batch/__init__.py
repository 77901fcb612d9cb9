"""Lists and vectors in bulk, from stored state to a file."""
