"""Streamed reductions: one that depends on another over the same index runs in the same pass."""
