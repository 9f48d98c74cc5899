"""Speed measurements. Run each from the repository's root: `python -m benchmarks.suite --help`."""
