"""Image pipelines and time-stepped stencils, and their peers."""
