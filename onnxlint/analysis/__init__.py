"""Operator signatures, and each value's type, constant value and origin, through subgraphs and calls."""
