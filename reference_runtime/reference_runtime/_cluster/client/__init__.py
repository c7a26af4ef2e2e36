"""The side of a context: its sessions on workers, and the workers' devices as its devices."""
