"""Quantisers, and the scale rules that fused kernels share with them."""
