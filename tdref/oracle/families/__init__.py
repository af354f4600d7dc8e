"""What tdref knows about each reference function, grouped into families of related ones.

A family says how to draw test cases for its references (`drawing/`), which named faults their
implementations can have, how each fault changes the result, and how large rounding errors can be.
`base.Reference` is the interface that `check`, `audit` and `watch` use.
"""
