"""The schedule tree that both targets share: where each stage is computed and stored, and whether that is legal."""
