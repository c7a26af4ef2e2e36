"""Test hosts: Linux network namespaces that are joined to each other, and to nothing else."""
