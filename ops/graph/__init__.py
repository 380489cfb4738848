"""Ops wired together, and the passes over them. Knows no file format."""
