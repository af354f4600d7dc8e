"""The reference maths: step functions, the loops around them, and the public functions."""
