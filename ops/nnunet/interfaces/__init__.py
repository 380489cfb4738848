"""Stands in for nnU-Net's own ways to predict: its class `nnUNetPredictor`, and its command."""
