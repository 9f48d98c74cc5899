"""Building and timing candidates, in sandboxes, on a machine that may be busy."""
