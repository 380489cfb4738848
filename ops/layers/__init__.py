"""The operators that networks need between their convolutions."""
