"""Evidence about jax_ascend that does not rest on its own code."""
