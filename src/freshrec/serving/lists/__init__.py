"""Makes the list that answers a query."""
