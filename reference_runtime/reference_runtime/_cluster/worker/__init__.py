"""The side of a worker: it accepts connections, and runs the ops of each session."""
