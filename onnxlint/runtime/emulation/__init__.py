"""Run a model, or a part of it, in true 16-bit arithmetic or exactly."""
