"""Proves that a kernel's loop IR has no race."""
