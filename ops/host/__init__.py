"""The one way from host arrays to an Op: whole, in slabs, or through Dask."""
