"""Quantisers, and the way back."""
