"""Other programs that compute the same thing: each file is one rewrite, and `catalog.py` lists them."""
