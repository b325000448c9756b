"""Work out from stored tables where a deployment target runs each node of a model. Start at `placement.py`."""
