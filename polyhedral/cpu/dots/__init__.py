"""Sums of narrow integers, by the instructions that add up several products in each lane."""
