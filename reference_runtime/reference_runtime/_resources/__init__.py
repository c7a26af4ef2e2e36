"""What outlives an op: variables' values, sent values, and collectives that are under way."""
