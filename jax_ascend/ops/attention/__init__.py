"""Attention. `inference` has the rules that four of its operators share."""
