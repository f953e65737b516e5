"""Entries for the element-wise operators and layouts."""
