"""Arithmetic whose every bit is specified, and what it takes to keep XLA to that."""
