"""Variants of convolutions: sums of products in which one factor is read through sliding windows."""
