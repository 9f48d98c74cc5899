"""`make gpu-check`: all that needs a real GPU."""
