"""Products, convolutions and distances of narrow integers, and products with packed weights."""
