"""A model's inputs and outputs, the changes to them that break callers, and the models that it is compared with."""
