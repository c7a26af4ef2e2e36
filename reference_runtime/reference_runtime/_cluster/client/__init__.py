"""The side of a context: its sessions on workers, and their CPUs as its devices."""
