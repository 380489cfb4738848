"""Tests of model folders that need no PyTorch. Those against nnU-Net are in `tests/models`."""
