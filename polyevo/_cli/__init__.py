"""The command line. Private: only the commands themselves are supported."""
