"""A differential test of `fix`: build a valid graph, break it as tools do, and judge the repair in true fp16.

Run `python -m tests.differential --help`, or call `judge.survey` and `metamorphic.differences` from a test. Only
onnxlint's public API is used, so that a mistake in the product cannot also be in its judge.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
