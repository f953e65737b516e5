"""The operators. Each module holds signatures, contracts and the call into a kernel."""
