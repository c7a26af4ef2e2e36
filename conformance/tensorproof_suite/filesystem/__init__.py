"""Clauses for fsspec filesystems."""
