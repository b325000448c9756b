"""Apply the fixes of a model's problems, and verify the result."""
