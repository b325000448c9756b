"""The `run` check: run any model, whatever its types, and compare what it does with what it declares."""
