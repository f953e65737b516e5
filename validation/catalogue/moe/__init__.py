"""Entries for the routing of tokens to experts."""
