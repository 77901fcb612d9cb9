"""The list ranker, which re-ranks a caller's list. `ranker` is the place to start reading."""
