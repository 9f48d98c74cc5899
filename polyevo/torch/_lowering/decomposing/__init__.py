"""Operators that have no rule, in terms of those that have one, with eager mode's arithmetic and strides."""
