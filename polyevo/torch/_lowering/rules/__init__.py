"""What each operator that has a form in the language computes. `operators.py` joins their tables."""
