"""What isl is asked about a program: its bounds, its accesses and its dependences."""
