"""Checks and results that operators of several families share."""
