"""Draws the test cases of each family of references. Start reading at `generator.py`."""
