"""Entries for the paged KV cache."""
