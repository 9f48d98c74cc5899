"""From a syntax tree to a checked program: names, types, and the rules that hold at any size."""
