"""Hold the targets' placements against real runtimes. See docs/testing.md."""
