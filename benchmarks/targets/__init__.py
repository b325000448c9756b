"""Hold the targets' verdicts against real runtimes. See docs/testing.md."""
