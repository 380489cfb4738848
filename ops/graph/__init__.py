"""Graphs of Ops, and the passes that rewrite them. Independent of any file format."""
