"""A model's weights stay the same for many calls, so what follows from them is made once. It must never be stale."""
