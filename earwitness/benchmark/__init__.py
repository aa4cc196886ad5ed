"""Measures speed through the interfaces that users call."""
