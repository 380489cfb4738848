"""Starts an adapter's trial, keeps its verdict, and chooses the runtime by it."""
