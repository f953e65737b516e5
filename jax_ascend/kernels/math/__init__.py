"""Element-wise arithmetic, and rolling."""
