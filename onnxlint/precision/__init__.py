"""Decide which type each node computes in: rules state requirements, and one solver meets them all."""
