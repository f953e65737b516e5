"""The oracle's paged KV cache."""
