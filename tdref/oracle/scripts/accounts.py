"""Finds the law, and the fewest faults, under which every trained row is right."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tdref.oracle.diagnose import search
from tdref.oracle.diagnose.hypotheses import Hypothesis, by_name, forms
from tdref.oracle.families import ends
from tdref.oracle.plan import Plan
from tdref.oracle.references import FAULTS, REFERENCES
from tdref.oracle.scripts.comparison import RIGHT, Lookup, Scaled, Trained
from tdref.oracle.scripts.laws import Law
from tdref.oracle.scripts.variables import Variables

_FEW, _SAMPLE = 3, 60  # A hypothesis meets this many right and wrong rows before it meets them all.
_FEWEST_MENDED = 3
MOSTLY, LIKELY = 0.9, 16  # A share of wrong rows, and how many laws get a second look.
# Some form of a shifted flag mimics most faults of a one-step target. Where each update follows a
# whole episode, a fault in the rollout's last row is one at the time limit.
_MIMICS = {"done-flag-off-by-one", "last-value-dropped", "stale-last-value"}


def _own_state(plan: Plan) -> Plan:
    return plan._replace(next_values=plan.values)


def _run_past_own_limit(plan: Plan) -> Plan:
    """No flag marks the step after which the script itself reset the environment."""
    rows = plan.case.rows["abandoned"]
    rows = rows if plan.stop.ndim == 2 else rows[..., None]
    later = np.where(rows, plan.following_values, plan.next_values)
    return plan._replace(next_values=later, terminal=plan.terminal & ~rows, stop=plan.stop & ~rows)


def _own_value_as_reward(plan: Plan, kind: str) -> Plan:
    """At a time limit the step's own value is added to its reward, with no discount."""
    own = np.where(ends.rows_of(plan, kind), plan.values / plan.gamma, plan.next_values)
    return ends.bootstrap(plan._replace(next_values=own), kind)


def _shift_rewards(plan: Plan, rows: int) -> Plan:
    return plan._replace(rewards=np.roll(plan.rewards, rows, 0))


# A script gathers its own rows, so it can have these whatever its formula.
_OF_SCRIPTS = by_name(
    FAULTS["wrong-successor"].written([_own_state]),
    REFERENCES["q_lambda_returns"].faults["bootstrap-one-row-late"],
    FAULTS["reward-off-by-one"].written(forms(_shift_rewards, rows=(1, -1))),
)
_MORE_FORMS = {
    "truncation-ignored": (_run_past_own_limit,),
    "truncation-bootstraps-own-value": forms(_own_value_as_reward, kind=ends.TIME_LIMITS),
}


@dataclass(frozen=True)
class Account:
    law: Law
    found: search.SearchResult  # Empty if nothing explains the rows; the law is then the nearest.
    comparison: Lookup | Scaled

    @property
    def is_whole(self) -> bool:
        return bool(self.found) and self.found.explains_all

    @property
    def hypothesis(self) -> Hypothesis:
        return self.found.hypotheses[0] if self.found else RIGHT


def account_for(
    compare: Callable[[Law, Trained], Any],
    rows: Trained,
    laws: Iterable[Law],
    variables: Variables,
    *,
    most: int = 2,
    known: Hypothesis = RIGHT,
) -> Account | None:
    """`known` is tried first. A law in the script's own numbers beats one with fitted ones."""
    some = rows[:: len(rows) // (2 * _SAMPLE) + 1]
    share = {r: compare(r, some).wrong(known).mean() for r in dict.fromkeys(laws)}
    ranked = sorted(share, key=lambda law: (share[law], bool(law.unconfirmed(variables))))
    whole = cache(lambda law: compare(law, rows))

    @cache
    def sample(law: Law, size: int = _SAMPLE) -> Any:
        wrong = whole(law).wrong(RIGHT)
        distinct = np.unique(rows.numbers.astype(np.float32), return_index=True)[1]
        kinds = (np.sort(distinct[wrong[distinct] == kind]) for kind in (True, False))
        return compare(law, rows[np.concatenate([k[:: len(k) // size + 1] for k in kinds])])

    def match(law: Law, hypothesis: Hypothesis) -> Hypothesis | None:
        stages = (partial(sample, law, _FEW), partial(sample, law), partial(whole, law))
        return None if any(stage().wrong(hypothesis).any() for stage in stages) else hypothesis

    def faults(law: Law) -> Any:
        # A number with no name may be γλ as well as λ.
        unsure = {"decay-missing-gamma"} if law.lam not in variables.stated("lam") else set()
        every = whole(law).faults | _OF_SCRIPTS
        for name in _MORE_FORMS.keys() & every.keys():
            every[name] = every[name].written((*every[name].forms, *_MORE_FORMS[name]))
        return {name: fault for name, fault in every.items() if name not in unsure}

    confirmed = [law for law in ranked if not law.unconfirmed(variables)]
    for tier in (confirmed, [law for law in ranked if law not in confirmed]):
        counting = [replace(law, counts_steps=True) for law in tier[:2]]
        for law, hypothesis in ((r, t) for r in tier if share[r] == 0 for t in (RIGHT, known)):
            if not whole(law).wrong(hypothesis).any():
                return Account(law, search.SearchResult([hypothesis]), whole(law))
        for size, candidates in ((1, tier[:8]), (0, counting), (1, counting), (2, tier[:1])):
            for law in candidates if size <= most else ():
                if size:
                    found = search.search(faults(law), partial(match, law), most=size)
                else:
                    found = search.SearchResult([RIGHT] if match(law, RIGHT) else [])
                if found:
                    plainer = [t for t in found.hypotheses if _MIMICS.isdisjoint(t.names)]
                    return Account(
                        law, search.SearchResult(plainer or found.hypotheses), whole(law)
                    )
    if not ranked:
        return None

    if share[ranked[0]] > MOSTLY:  # Then chance has ranked them, unless such a fault mends one.
        shifts = [*search.hypotheses([_OF_SCRIPTS["reward-off-by-one"]])]
        ranked = sorted(
            ranked[:LIKELY],
            key=lambda law: min(compare(law, some).wrong(t).mean() for t in (RIGHT, *shifts)),
        )
    nearest = sample(ranked[0])
    if not isinstance(nearest, Lookup):  # A fitted scale spreads one row's error over the rest.
        return Account(ranked[0], search.SearchResult(), whole(ranked[0]))
    # An error fades along a sum. Where it nears the tolerance, a false hypothesis mends rows too.
    wrong, far_off = nearest.wrong(RIGHT), nearest.far_off(RIGHT)
    fewest = _FEWEST_MENDED + 4 * nearest.luck(RIGHT) * wrong.sum()

    def mends(hypothesis: Hypothesis) -> set[int]:
        left = nearest.wrong(hypothesis)
        mended = {*np.flatnonzero(wrong & far_off & ~left).tolist()}
        return mended if len(mended) >= fewest and not (left & ~wrong).any() else set()

    return Account(ranked[0], search.search_partial(faults(ranked[0]), mends), whole(ranked[0]))
