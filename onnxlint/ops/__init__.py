"""What is known of operators: their signatures, their result types, and what they do to numbers."""
