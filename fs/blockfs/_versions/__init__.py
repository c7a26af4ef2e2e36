"""Which version each path has. There is no I/O here."""
