"""The CPU target: register and cache tiles, vector code, and C."""
