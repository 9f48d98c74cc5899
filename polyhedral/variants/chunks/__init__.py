"""Statements that run on a few rows at a time, to save memory or to skip what a mask rules out."""
