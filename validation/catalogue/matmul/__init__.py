"""Entries for the dense and grouped products."""
