"""The fsspec filesystem. Each of `metadata`, `contents`, `transfers` and `filesystem` builds on the last."""
