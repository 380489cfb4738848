"""Host arrays of any size: a slab at a time, or lazily through Dask."""
