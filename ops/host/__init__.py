"""Runs an Op on a function's arguments: whole, in slabs, or lazily through Dask."""
