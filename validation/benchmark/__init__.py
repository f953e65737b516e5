"""Speed beside peers and the memory floor. Run `python -m validation.benchmark --help`."""
