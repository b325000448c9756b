"""Recognisers for the patterns of several nodes that exporters write. Each works in any float type."""
