"""Connected components, numbered by their first voxels as scikit-image numbers them."""
