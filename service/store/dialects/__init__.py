"""What differs between the two kinds of database: how to connect, to begin, and to tell that a writer is at work."""
