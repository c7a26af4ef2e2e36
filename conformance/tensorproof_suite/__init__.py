"""The clauses, one package for each kind of subject."""
