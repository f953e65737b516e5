"""Checks that are too slow or too heavy for `make test`."""
