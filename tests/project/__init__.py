"""Docs, examples, packaging, the benchmark, and what has been released."""
