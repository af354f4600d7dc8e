"""What tdref knows about each of its own functions, so that it can test user code against them.

tdref's implementation of a formula, such as `tdref.gae`, is a *reference*. A *family* is one module
of this package, and describes related references. It says how to generate test inputs for them (see
`drawing/`), which named mistakes (*faults*) their implementations can have, how each fault changes
the result, and how large rounding errors can be.

`base.Reference` is the interface that the commands `check`, `audit` and `watch` use. To add a
reference, subclass it, and put an instance in the `REFERENCES` of its family.
"""
