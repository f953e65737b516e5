"""What quantising costs a model on a text."""
