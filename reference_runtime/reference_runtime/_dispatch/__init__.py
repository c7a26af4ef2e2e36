"""From a call to an executor: find the op, validate it, place it, and submit it."""
