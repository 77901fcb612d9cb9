"""Makes the list that answers a query. `kinds` is the place to start reading."""
