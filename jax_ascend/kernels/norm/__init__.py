"""RMS norms, alone and before a quantiser."""
