"""Generate inputs that a model accepts."""
