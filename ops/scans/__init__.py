"""Runs a network in sliding windows over a scan that is too large to process whole."""
