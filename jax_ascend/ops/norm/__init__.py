"""RMS norms, alone and fused with a quantiser."""
