"""Clauses for block caches."""
