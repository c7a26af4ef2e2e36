"""Calls of several steps, in which each step is made to fail in turn."""
