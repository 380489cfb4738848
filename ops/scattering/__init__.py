"""Scatter, which runs in parallel but gives the result of applying the updates in order."""
