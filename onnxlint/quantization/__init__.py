"""Measure what quantisation costs a model, find where the loss begins, and choose among the known rewrites."""
