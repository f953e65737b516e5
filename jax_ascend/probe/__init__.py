"""Calls for a real card, and the report on what it did with them.

`selection` picks a chip's `trials` from the `catalogued` calls and the `choices`. `kit` writes them
beside `run.py`, whose `records` go through `judging` into the `report`.
"""
