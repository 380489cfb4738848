"""A trained nnU-Net: from its model folder to a graph, and the steps around that."""
