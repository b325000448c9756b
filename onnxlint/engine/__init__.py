"""From a caller's options to a report for each file: check, fix and convert."""
