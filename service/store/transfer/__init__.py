"""Exports: writing one, even from a damaged database, and merging one in."""
