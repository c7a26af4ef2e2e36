"""Checkpoints in TensorFlow's V2 format."""
