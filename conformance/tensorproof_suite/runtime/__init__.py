"""Clauses for eager tensor runtimes."""
