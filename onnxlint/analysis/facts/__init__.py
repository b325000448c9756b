"""What is known of values beyond their types: constants, ranks, ranges, and the patterns that they are part of."""
