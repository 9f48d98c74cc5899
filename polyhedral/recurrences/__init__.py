"""Rewrites that make recurrences fast on every target: scans, states and wavefronts."""
