"""Bytes to messages and back: the only code that knows the wire format and the model's files."""
