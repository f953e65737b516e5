"""The architectures, and the decoder that runs them on the operators."""
