"""A model's earlier version: where to find it, and what has changed for its callers. Only `--against` imports it."""
