"""Sequences of different lengths in one buffer."""
