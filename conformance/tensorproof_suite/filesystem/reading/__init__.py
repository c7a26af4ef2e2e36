"""Reading files: whole, in ranges, through a handle and as text."""
