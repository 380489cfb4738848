"""Works on images that may be larger than memory, as Dask arrays, a block at a time."""
