"""Compare a repair with a version of the model that is known to be right."""
