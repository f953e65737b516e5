"""Routing tokens to experts and back."""
