"""Mutation tests of the reference maths: `python -m tests.mutation`."""
