"""Choosing experts, sending tokens to them, and summing what comes back."""
