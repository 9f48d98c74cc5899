"""The page at `/`, and the private routes that only it uses."""
