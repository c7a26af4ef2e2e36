"""Devices of every kind, and the tensors on them."""
