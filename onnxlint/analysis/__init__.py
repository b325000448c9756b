"""What can be known of a model without running it: facts and idioms, types, targets, and its interface."""
