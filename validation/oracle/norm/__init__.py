"""The oracle's RMS norms, alone and before a quantiser."""
