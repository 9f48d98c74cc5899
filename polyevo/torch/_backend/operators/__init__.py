"""Spells out PyTorch's operators in those that can be lowered."""
