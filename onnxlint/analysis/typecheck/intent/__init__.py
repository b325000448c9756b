"""Error recovery: decide which type was meant where types disagree. The entry point is `IntendedTypeResolver`."""
