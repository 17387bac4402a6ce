"""What the range and the precision of floating-point numbers ask of any method."""

# Just above the underflow of a double. It keeps a divisor or the argument of a logarithm off 0, and is lost in the
# rounding of any number that a model has.
TINY = 1e-300
# As a share of the largest entry, what rounding leaves of an exact symmetry in an array of single precision.
SINGLE_ROUNDING = 1e-6
