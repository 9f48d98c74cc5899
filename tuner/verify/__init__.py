"""Whether a candidate computes what its program says, and the inputs that show it."""
