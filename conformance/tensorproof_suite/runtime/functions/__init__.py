"""Functions, defined or traced."""
