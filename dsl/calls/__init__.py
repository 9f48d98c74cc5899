"""Defs that use defs. Calls, type parameters and `...` are expanded in the syntax, into one plain def."""
