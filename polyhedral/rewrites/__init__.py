"""Rewrites of the stages that every target shares."""
