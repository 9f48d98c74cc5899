"""The loop IR below the schedule tree, and what building and printing it have in common on both targets."""
