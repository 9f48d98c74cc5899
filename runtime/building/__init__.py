"""From C to a loaded library: the compiler, and the folders that hold its work."""
