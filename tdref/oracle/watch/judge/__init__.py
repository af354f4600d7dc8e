"""Compares a recorded `Trace` with the reference formulas. It runs none of the user's code."""
