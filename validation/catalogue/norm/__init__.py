"""Entries for the RMS norms, alone and before a quantiser."""
