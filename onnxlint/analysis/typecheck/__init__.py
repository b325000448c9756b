"""Each value's actual and intended type, and the conflicts with their origins."""
