"""Open files, and the transactions that hold them back."""
