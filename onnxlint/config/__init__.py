"""The files that a team commits: the config and the baseline."""
