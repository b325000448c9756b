"""What is known of values beyond their types: constants, ranks, provenance and ranges."""
