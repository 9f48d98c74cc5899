"""A submission, from its limits to the child process that checks it."""
