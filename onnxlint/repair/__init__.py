"""From problems to one plan, from the plan to edits, and the verification of the result."""
