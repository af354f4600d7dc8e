"""The ranges of γ and λ as conditions, and what follows from them about the decay γλ."""

from fractions import Fraction

from proofs.core.limits import InUnitInterval
from proofs.core.rules import Fact
from proofs.core.terms import at_most
from proofs.derive import Condition
from proofs.order import compare, times, unit_range
from proofs.theorems.notation import HALF, gamma, lam

decay = gamma * lam

GAMMA_RANGE, LAM_RANGE = (InUnitInterval(rate, strict=False) for rate in (gamma, lam))
GAMMA_BELOW_ONE, LAM_BELOW_ONE = (InUnitInterval(rate, strict=True) for rate in (gamma, lam))

is_discount = Condition("γ is from 0 to 1", GAMMA_RANGE, {gamma: HALF})
is_decay = Condition("λ is from 0 to 1", LAM_RANGE, {lam: Fraction(2, 3)})
gamma_below_one = Condition("γ is below 1", GAMMA_BELOW_ONE, is_discount.example)
lam_below_one = Condition("λ is below 1", LAM_BELOW_ONE, is_decay.example)
RATES = [is_discount, is_decay]


def gamma_sign() -> Fact:
    """0 ≤ γ."""
    return unit_range(GAMMA_RANGE)[0]


def decay_sign() -> Fact:
    """0 ≤ γλ."""
    return compare(at_most(0, decay), times(gamma_sign(), unit_range(LAM_RANGE)[0]))


def decay_at_most_one() -> Fact:
    """γλ ≤ 1."""
    (lam_sign, lam_limit), (_, gamma_limit) = unit_range(LAM_RANGE), unit_range(GAMMA_RANGE)
    return compare(at_most(decay, 1), times(lam_sign, gamma_limit), lam_limit)
