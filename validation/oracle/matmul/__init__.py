"""The oracle's dense and grouped products."""
