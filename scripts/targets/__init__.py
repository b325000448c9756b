"""Generate the targets' tables from real runtimes. See docs/targets.md."""
