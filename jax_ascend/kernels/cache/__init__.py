"""Writing tokens into a paged KV cache, and reading them back."""
