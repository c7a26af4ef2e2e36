"""Copying, moving, transferring and removing."""
