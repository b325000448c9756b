"""Where each node of a well-typed model lands on a deployment target, from stored tables. Start at `placement.py`."""
