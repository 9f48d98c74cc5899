"""Runs PyTorch code as one generated kernel forwards, and one backwards."""
