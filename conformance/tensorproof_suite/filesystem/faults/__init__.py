"""An object store that fails, stalls or changes during a call."""
