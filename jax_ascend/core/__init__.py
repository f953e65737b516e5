"""What is known before any data is read: chips, dtypes, tensors, checks and tiling."""
