"""Products in which each expert multiplies its own group of rows."""
