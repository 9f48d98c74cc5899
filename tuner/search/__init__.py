"""Which candidates to try, and which has won. `loop.tune` runs a search."""
