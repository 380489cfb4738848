"""Arrays from and to scans and images. Knows no GPU."""
