"""Entries for the quantisers."""
