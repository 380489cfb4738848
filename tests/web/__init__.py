"""Tests in Chromium: `make test-web`."""
