"""Turns the CPU's schedule trees into loop IR, and that into C."""
