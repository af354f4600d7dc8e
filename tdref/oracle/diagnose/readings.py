"""Ways in which tdref may have misread the tested code or the saved arrays.

A *reading* is one interpretation of the input: what each array means, and which axis is time.
After a mismatch, a command tries other readings. If the input is right under one of them, the
mistake may lie in how tdref was called, and the report says so in a hint. A hint never turns a
mismatch into a pass.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple


class Misnaming(NamedTuple):
    """An array that has one of tdref's names, and holds what another name stands for."""

    name: str
    actual: str
    meaning: str  # What the array holds in that case.


_MISNAMINGS = (
    Misnaming("dones", "episode_starts", "the flag of the step before each row"),
    Misnaming("episode_starts", "dones", "the flag that each row's own step returned"),
    Misnaming("dones", "continues", "1 where the episode goes on"),
    Misnaming("continues", "dones", "1 where an episode ends"),
    Misnaming("mask", "continues", "1 where the episode goes on"),
    Misnaming("values", "values_with_last", "one more value than rewards"),
    Misnaming("next_values", "last_value", "only the value that follows the last row"),
    Misnaming("last_value", "next_values", "a next value for every row"),
    Misnaming("rewards", "bootstrapped_rewards", "rewards with γ·V′ added at each time limit"),
    Misnaming("traces", "cleared_traces", "traces that your loop sets to 0 after each episode"),
)
# For each input that marks every episode end: the same input, marking terminations alone.
WITHOUT_TIME_LIMITS = {
    "dones": "terminated",
    "continues": "not_terminated",
    "discounts": "discounts_until_terminated",
}
_EASILY_SWAPPED = (
    ("terminated", "truncated"),
    ("values", "next_values"),
    ("gamma", "lam"),
    ("next_q", "next_target_q"),
    ("rho_max", "c_max"),
    ("advantages", "returns"),
)

# Conditions for `would_pass`.
SIGN_FLIPPED = "with its sign flipped: a TD error is the target minus the estimate"
LOSS_NEGATED = "with its sign flipped: an optimiser minimises a loss"
WITHOUT_VARIANT = "without `variant`"


def misnamings(names: Collection[str]) -> Iterator[Misnaming]:
    """What else each of these arrays may hold."""
    return (each for each in _MISNAMINGS if each.name in names)


def swapped_pairs(names: Collection[str]) -> Iterator[tuple[str, str]]:
    """The pairs among these names that people pass in each other's place."""
    return ((one, other) for one, other in _EASILY_SWAPPED if one in names and other in names)


def if_swapped(one: str, other: str) -> str:
    """The condition, for `would_pass`, that two arrays or arguments trade places."""
    return f"with `{one}` and `{other}` swapped"


def would_pass(condition: str, remaining_faults: Sequence[str] = ()) -> str:
    """The hint for another reading.

    Args:
        condition: The end of the sentence, such as "with time_axis=0".
        remaining_faults: The faults that are found under that reading too.
    """
    if remaining_faults:
        return f"Its only fault would be {' and '.join(remaining_faults)} {condition}."
    return f"It would pass {condition}."
