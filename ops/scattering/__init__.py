"""Scatter: parallel, and yet equal to applying the updates one after another."""
