"""Helpers that more than one test folder uses. pytest finds them through `pythonpath` in pyproject.toml."""
