"""Search for the place where a failure begins, and for the nodes that have to stay in float32."""
