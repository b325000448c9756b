"""Measurements that download or build large models, and so are no part of the tests."""
