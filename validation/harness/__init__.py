"""Reading conformance cases, running them, and matching results."""
