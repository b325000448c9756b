"""Check, fix or convert each file as the caller's options ask, and make its report."""
