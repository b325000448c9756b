"""Read and write ONNX files. This is the only package that knows the wire format and external data."""
