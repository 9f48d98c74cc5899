"""The store, the jobs and the HTTP API. Private."""
