"""`tdref.check`: calls a user's function on generated inputs, and compares it with a reference.

Terms that the modules of this package share:

- The *subject* is the function under test.
- A *case* is one generated input: rewards, values, episode ends, γ and so on.
- A *view* is a named part of a case that a parameter can receive, such as `rewards` or `dones`.
- A *trial* is one call of the subject on one case, with its result.
- A *hypothesis* says what the subject computes: the reference, with none or some known faults.
- A fault is *declared* if the user says, with `variant`, that the subject has it on purpose.
- A *pipeline* is a subject that plays the whole case through a collector or a replay buffer.

Start reading at `checker.py` (the options), then `field_search.py` (the function's inputs) and
`verdict.py` (the order of the work).
"""
