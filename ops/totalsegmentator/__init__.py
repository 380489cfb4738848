"""Runs TotalSegmentator's tasks with its published weights, and writes its outputs."""
