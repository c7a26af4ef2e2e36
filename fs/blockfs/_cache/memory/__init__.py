"""The block cache. It knows nothing of stores or versions."""
