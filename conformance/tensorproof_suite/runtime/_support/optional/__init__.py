"""Helpers for the protocols of `tensorproof.optional` that several areas use."""
