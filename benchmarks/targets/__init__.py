"""Hold the targets' verdicts against real runtimes. See docs/targets.md."""
