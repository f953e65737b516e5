"""Gates and rotations."""
