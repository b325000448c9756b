"""Is an fp16 model right after `onnxlint --fix`? Benchmarks on published models; docs/accuracy.md has the figures."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
