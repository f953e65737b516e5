"""Element-wise arithmetic and data movement."""
