"""Matrix products, and the operators that prepare their weights and scales."""
