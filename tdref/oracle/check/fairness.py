"""Keeps cases to those that have one right answer, given what the subject is told."""

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.schedule import ALL_ENDS, GOES_ON, TERMINATED, TRUNCATED, Scope
from tdref.oracle.check.sequences import PACKING, with_fair_groups, with_fair_mask
from tdref.oracle.families.base import Reference
from tdref.oracle.families.tables import MOST_AMPLIFICATION
from tdref.oracle.form import EPSILON

# Views that show where episodes end, for both kinds of end.
ANY_END = ("truncated", "dones", "continues", "episode_starts", "last_done", "discounts")
CRITIC = ("values", "values_with_last", "td_errors")
_BOOTSTRAPS = ("next_values", "last_value", "values_with_last", "td_errors")
_MOST_GROWTH = 1e5


def ends(reference: Reference, scope: Scope) -> tuple[int, ...]:
    """The kinds of end that the subject can be told of. To a mask, an end is a gap."""
    if not has_flags(reference, scope):
        return ALL_ENDS[: 1 + ("mask" in reference.parameters and scope.sees("mask"))]
    if "mask" in reference.parameters:
        is_told = not scope.asked.isdisjoint(PACKING - {"truncated"})
        can_cut = not needs_no_critic(reference, scope)
        return (
            ALL_ENDS
            if is_told and can_cut
            else (GOES_ON, *[TERMINATED] * is_told, *[TRUNCATED] * can_cut)
        )
    if scope.sees(*ANY_END, "transitions") and not needs_no_critic(reference, scope):
        return ALL_ENDS
    return (GOES_ON, TERMINATED) if scope.sees("terminated", *ANY_END) else (GOES_ON,)


def has_flags(reference: Reference, scope: Scope) -> bool:
    """Whether its cases hold flags. Tokens do only if the subject names a view of them."""
    is_unpacked = "mask" in reference.parameters and scope.asked.isdisjoint(PACKING)
    return not (
        is_unpacked or reference.parameters.keys().isdisjoint(("terminated", "transitions"))
    )


def needs_no_critic(reference: Reference, scope: Scope) -> bool:
    """Whether the reference can do without `next_values`, and the subject does."""
    parameter = reference.parameters.get("next_values")
    if "mask" in reference.parameters:
        return not scope.asked >= {"next_values", "truncated"}
    return parameter is not None and parameter.default is None and not scope.sees(*_BOOTSTRAPS)


def is_double(reference: Reference) -> bool:
    """Whether one estimate picks the next action and another scores it."""
    parameters = reference.parameters
    required = {name for name in parameters if parameters[name].default is parameters[name].empty}
    return bool(required & {"next_target_q", "target_network", "coins"})


def settle(reference: Reference, scope: Scope, case: Case) -> Case | None:
    """A drawn or edited case made fit for the subject, or None if it cannot be."""
    parameters = reference.parameters
    if "groups" in case.rows:
        return with_fair_groups(case, scope)
    case = with_fair_mask(case, scope) if "mask" in case.rows else case
    if "ddof" in parameters and case.rows.get("mask", np.ones(case.shape)).sum() < 2:
        return None  # One value has no deviation.
    rows = dict(case.rows)
    for name in scope.form.per_sequence:
        rows[name] = np.broadcast_to(rows[name][-1], rows[name].shape).copy()
    if case.integer_rewards and "rewards" in rows:
        rows["rewards"] = np.rint(rows["rewards"])
    if "mask" in rows and "rewards" in rows and "values" in rows and not scope.sees(*CRITIC):
        rows["values"] = np.zeros(case.shape)
    if _must_end(reference, scope, case):
        rows["terminated"] = rows["terminated"].copy()
        rows["terminated"][-1] |= ~rows["truncated"][-1]
    if "target_q" in rows and is_double(reference):
        rows["target_q"] = _same_at_ties(rows["target_q"], rows["q_values"], rows.get("legal_now"))
        rows["next_target_q"] = _same_at_ties(
            rows["next_target_q"], rows["next_q"], rows.get("legal")
        )

    case = reference.settled(case.with_rows(**rows))
    if case.scalars.get("debias") and case.scalars["lam"] == 1:
        return None if "lam" in scope.fixed else case.with_scalars(lam=0.99)
    if "mask" in rows and "B" in scope.form.layout and not rows["mask"].any():
        return None  # One sequence may keep no token, but a whole batch never does.
    if "legal" in rows and not (rows["legal"].any(-1) & rows["legal_now"].any(-1)).all():
        return None
    return case if "network" in parameters or "terminated" not in rows else case.coherent()


def _must_end(reference: Reference, scope: Scope, case: Case) -> bool:
    if "transitions" in reference.parameters:
        # Mid-episode, a right m-step learner may wait for more steps or may flush.
        return case.scalars.get("n", 1) > 1 and scope.sees("terminated", "dones", "transitions")
    if "mask" in case.rows:
        return False
    # With nothing to bootstrap from, the subject can only mean whole episodes.
    blind = ends(reference, scope) == (GOES_ON,) and not scope.sees(*_BOOTSTRAPS)
    has_critic = "values" in case.rows and "next_values" in case.rows
    return has_critic and (blind or needs_no_critic(reference, scope))


def _same_at_ties(scores: np.ndarray, values: np.ndarray, legal: np.ndarray | None) -> np.ndarray:
    """Scores under which it does not matter which of the best `values` is picked."""
    values = values if legal is None else np.where(legal, values, -np.inf)
    first = np.take_along_axis(scores, values.argmax(-1)[..., None], -1)
    return np.where(values == values.max(-1, keepdims=True), first, scores)


def is_stable(reference: Reference, case: Case) -> bool:
    """False where rounding could change a right implementation's result by much."""
    if "ratios" in case.rows:
        return reference.error_growth(case, varied=True) < _MOST_GROWTH
    if "states" not in case.rows:
        return True
    # Nudge the numbers both ways: a near tie flips, and a diverging run blows the nudge up.
    terms, rng = {name: case.raw(name) for name in case.terms()}, np.random.default_rng(0)
    size = max(2.0**-12, EPSILON[case.form.dtype]) * max(abs(x).max() for x in terms.values())
    nudges = {name: rng.uniform(-size, size, x.shape) for name, x in terms.items()}
    low, high = (
        reference.expected(case.with_arrays(**{k: x + sign * nudges[k] for k, x in terms.items()}))
        for sign in (-1, 1)
    )
    return abs(high["table"] - low["table"]).max() <= 2 * size * MOST_AMPLIFICATION
