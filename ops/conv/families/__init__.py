"""One file for each kernel. Its tiles are pure data: how it divides its work."""
