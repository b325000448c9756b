"""Every model is run, and held to what it declares."""
