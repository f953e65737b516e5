"""Entries for the gates and rotations."""
