"""Rewrites for sums whose weights are packed, or scaled in groups."""
