"""The language: text to a checked program, its shapes and its reference values. Private."""
