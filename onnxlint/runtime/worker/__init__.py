"""The process in which onnx and ONNX Runtime run, and the tasks that it offers."""
