"""Error recovery: which type was meant where types disagree. `Resolver` is the way in."""
