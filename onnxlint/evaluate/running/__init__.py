"""The `run` check: run any model, whatever its types, and hold it to what it declares."""
