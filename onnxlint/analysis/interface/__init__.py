"""What a model promises its callers, what breaks that promise, and the other models that it is held against."""
