"""Writing files, and when a write becomes visible."""
