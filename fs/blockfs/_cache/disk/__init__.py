"""The cache in a folder, which processes share."""
