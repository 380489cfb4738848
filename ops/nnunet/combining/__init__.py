"""Combines trained models into cascades and ensembles, and postprocesses their labels."""
