"""`--convert`: convert a model to 16 bits, except where its patterns, its targets or measuring need float32."""
