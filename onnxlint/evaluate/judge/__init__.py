"""Decide whether two sets of outputs agree. Nothing here runs a model, or knows its graph."""
