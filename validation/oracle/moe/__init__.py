"""The oracle's routing of tokens to experts."""
