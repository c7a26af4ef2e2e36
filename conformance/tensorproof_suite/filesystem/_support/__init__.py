"""What the filesystem clauses share."""
