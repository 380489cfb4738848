"""Runs a trained nnU-Net: reads its model folder, builds its graph, and prepares its images."""
