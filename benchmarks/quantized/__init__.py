"""Benchmarks on models that ONNX Runtime's quantisers made. `benchmarks.accuracy.export` makes their sources."""
