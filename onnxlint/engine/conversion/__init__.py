"""`--convert`: ask for 16 bits everywhere, and let idioms, targets and measuring object."""
