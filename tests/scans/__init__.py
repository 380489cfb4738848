"""Networks over whole scans."""
