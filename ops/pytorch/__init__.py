"""The backend of `torch.compile`, which PyTorch finds through an entry point."""
