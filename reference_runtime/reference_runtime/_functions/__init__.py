"""Functions: built step by step, traced from Python, and run."""
