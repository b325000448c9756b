"""Choose the inputs that a model is run on: the samples, and generated ones that the model accepts."""
