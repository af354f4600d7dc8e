"""Generates the inputs on which `tdref.check` compares a user's function with tdref's own.

Start reading at `generator.py`, which makes these test inputs for any of tdref's functions.
`outlines.py` lists their shapes, `numbers.py` fills them with random numbers, `scope.py` holds the
user's options, and `coverage.py` says what was not tested. Each other module adds the rules of one
kind of input, such as episodes or token masks.
"""
