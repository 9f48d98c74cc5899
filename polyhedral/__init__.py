"""The optimizer: a sized program and options to source text. Private."""
