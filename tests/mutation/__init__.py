"""Mutation tests of the reference maths and the proof core: `python -m tests.mutation`."""
