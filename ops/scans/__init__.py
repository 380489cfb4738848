"""Runs a network over a volume that is too large for it."""
