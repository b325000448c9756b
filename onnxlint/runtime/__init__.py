"""Ask onnx and ONNX Runtime about a model, in a process that may hang or crash without harm."""
