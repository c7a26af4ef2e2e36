"""A store with its caches, in memory and on disk."""
