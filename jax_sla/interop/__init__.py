"""Adapters to other libraries. Each is imported by name."""
