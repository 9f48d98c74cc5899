"""Statements that read what they have made themselves: recurrences and blocks."""
