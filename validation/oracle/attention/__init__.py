"""Attention, a sequence and a head at a time, with all the keys in one tile."""
