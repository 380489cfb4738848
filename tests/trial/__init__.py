"""The trial of an adapter, and what its verdict decides."""
