"""The effective horizon: the total weight that a decaying sum gives to its steps.

If each step of GAE rounds by at most η, the result errs by at most η times this number, for any
pattern of episode ends. Theorem A16 proves that, and runs `geometric_sum` on symbols.
"""

from tdref.maths.steps import Number


def geometric_sum(decay: Number, steps: Number, decay_is_one: bool) -> Number:
    """1 + decay + decay² + …, with `steps` terms."""
    if decay_is_one:
        return steps
    return (1 - decay**steps) / (1 - decay)


def effective_horizon(decay: float, steps: int) -> float:
    """How many steps' errors add up in one result, where `decay` is from 0 to 1, such as γλ."""
    return geometric_sum(float(decay), steps, decay_is_one=bool(decay == 1))
