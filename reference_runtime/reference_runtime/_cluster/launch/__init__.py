"""Starting, signalling and ending workers, on this machine or on Ray."""
