"""`fusion_attention`, which is for training: its operator, and its rules."""
