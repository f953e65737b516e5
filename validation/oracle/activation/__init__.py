"""The oracle's gates and rotations."""
