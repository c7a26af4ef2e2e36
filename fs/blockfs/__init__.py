"""A block-cached cloud filesystem."""
