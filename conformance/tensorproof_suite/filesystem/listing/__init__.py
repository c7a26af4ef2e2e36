"""Names, directories, and what a filesystem says of them."""
