"""The whole job, from a scan to its labels: for one case, or for a folder of them."""
