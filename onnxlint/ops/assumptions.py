"""The bounds that range analysis takes for granted, though no file proves them.

The first group bounds the ops that numbers start from. The second is about *data*: a value that has been rounded at
run time, and so has that much noise anyway.
"""

LONGEST_AXIS = 2**24  # no tensor that fits in memory is longer, and float32 holds every size up to here
MOST_ELEMENTS = 2**40
LARGEST_SIZE_RATIO = 2**14  # the ratio of two sizes, each of which may pass float16's limit
MOST_TERMS = 2**15  # of a sum of squares: no model is wider, so squares of a Tanh or a Sigmoid fit float16
LARGEST_NORMALIZED = 2**8  # an element of a norm is at most the root of their number, here 65,536
MOST_DEVIATIONS = 16  # no normal sample is further from its mean

# Data passes through zero, and there its absolute error is what counts. So it is taken to begin here, which lets
# float16 data be scaled down by the root of any size.
SMALLEST_DATA = 2.0**-5
LARGEST_DATA = 1e15  # in a type with a wide exponent; even its square fits
DATA_SLACK = 1 / 16  # data may be shifted by this share of its type's limit, as it was about to overflow anyway
LARGEST_OFFSET = 16.0  # data that is shifted by no more is still data; a larger offset drowns its digits
