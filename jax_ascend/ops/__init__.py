"""The operators, by family. Rules that several share are in `rules`."""
