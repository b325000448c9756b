"""Find out whether a 16-bit model's numbers are right, where they go wrong, and what has to stay in float32.

`measurement.py` shows the steps. `request.py` and `result.py` are all that a caller needs besides.
"""
