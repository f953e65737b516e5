"""The oracle's quantisers."""
