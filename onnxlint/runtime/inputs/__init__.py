"""Make up inputs that a model accepts."""
