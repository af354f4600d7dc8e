"""The edits to a plan that variants are made of. Each takes its options, then a plan."""

import numpy as np

from tdref.oracle.plan import Plan, next_rows


def rows_of(plan: Plan, kinds: str) -> np.ndarray:
    """The rows of the named kinds, such as "terminated+last"."""
    masks = {
        "terminated": lambda: plan.terminated,
        "truncated": lambda: plan.truncated,
        "time limit": lambda: plan.time_limits,
        "both": lambda: plan.terminated & plan.truncated,
        "last": lambda: plan.last_row,
        "unfinished": lambda: plan.last_row & ~plan.terminated & ~plan.truncated,
        "all": lambda: np.ones_like(plan.stop),
    }
    first, *others = (masks[kind]() for kind in kinds.split("+"))
    return np.logical_or.reduce([first, *others]) if others else first


def habit(*habits: str, plan: Plan) -> Plan:
    return plan.with_habits(*habits)


def fold_time_limits(plan: Plan) -> Plan:
    """No fault: a time limit's bootstrap moves into its reward, as in `bootstrapped_rewards`."""
    bootstrap = np.where(plan.time_limits, plan.gamma * plan.next_values, 0)
    folded = plan.with_flags(plan.stop, np.zeros_like(plan.stop))
    return folded._replace(rewards=plan.rewards + bootstrap)


def truncate_folded_rewards(plan: Plan) -> Plan:
    if not plan.case.integer_rewards:
        return plan
    folded = fold_time_limits(plan)
    return folded._replace(rewards=np.trunc(folded.rewards))


def no_bootstrap(kinds: str, *, plan: Plan) -> Plan:
    return plan._replace(terminal=plan.terminal | rows_of(plan, kinds))


def bootstrap_from(source: str, kinds: str, *, plan: Plan) -> Plan:
    """Bootstrap at these rows, from the "true" successor, the row's "own" value or the "next"."""
    rows = rows_of(plan, kinds)
    plan = plan._replace(terminal=plan.terminal & ~rows)
    if source == "true" or plan.values is None:
        return plan
    stand_in = plan.values if source == "own" else plan.following_values
    return plan._replace(next_values=np.where(rows, stand_in, plan.next_values))


def mask_windows_by_first_row(plan: Plan) -> Plan:
    """A window bootstraps unless its first row is terminated, where its last row should decide."""
    return bootstrap_from("true", "terminated", plan=plan).with_habits("first row's flag")


def stale_last_value(kinds: str, even_if_terminal: bool, *, plan: Plan) -> Plan:
    if "mask" in plan.case.rows and even_if_terminal:
        kept = plan.case.rows["mask"]
        last_kept = kept & (kept[::-1].cumsum(0)[::-1] == 1)
        return plan._replace(rewards=plan.rewards + last_kept * plan.gamma * plan.values)
    stale = bootstrap_from("own", kinds, plan=plan)
    return stale if even_if_terminal else stale._replace(terminal=plan.terminal)


def ignore_truncation(plan: Plan) -> Plan:
    plan = bootstrap_from("next", "time limit", plan=plan)
    return plan._replace(stop=plan.stop & ~plan.time_limits)


def drop_steps(kinds: str, *, plan: Plan) -> Plan:
    rows = rows_of(plan, kinds)
    if plan.values is None:
        return plan._replace(dropped=rows)
    rewards = np.where(rows, plan.values, plan.rewards)
    return plan._replace(rewards=rewards, terminal=plan.terminal | rows)


def leak(kinds: str, sums_errors: bool, *, plan: Plan) -> Plan:
    return plan._replace(leaks=rows_of(plan, kinds), sums_errors=sums_errors)


def leak_into_advantage(also_the_sum: bool, *, plan: Plan) -> Plan:
    plan = plan._replace(hop_leaks=plan.time_limits)
    return leak("time limit", True, plan=plan) if also_the_sum else plan


def shift_flags(which: str, towards: str, edge: str, sums: str, *, plan: Plan) -> Plan:
    """Read `which` flags from the "next" or "previous" row, and `edge` where there is none.

    The code `sums` "errors" or "returns" made with `next_values`, or has only "values".
    """

    def shifted(flags: np.ndarray) -> np.ndarray:
        flags = flags if towards == "next" else flags[::-1]
        fill = {"clear": False, "set": True, "own": flags[-1], "wrapped": flags[0]}[edge]
        moved = next_rows(flags, fill)
        return moved if towards == "next" else moved[::-1]

    if which == "terminal":
        result = plan._replace(terminal=shifted(plan.terminal))
    elif which == "stop":
        result = plan._replace(stop=shifted(plan.stop))
    else:
        result = plan.with_flags(
            plan.terminated if which == "truncated" else shifted(plan.terminated),
            plan.truncated if which == "terminated" else shifted(plan.truncated),
        )
    if sums != "values" or plan.values is None:
        return result._replace(sums_errors=sums == "errors")
    unseen = plan.terminated | ~result.stop
    return result._replace(next_values=np.where(unseen, plan.following_values, plan.next_values))


def undiscounted_decay(sums_errors: bool, *, plan: Plan) -> Plan:
    if plan.leaks is not None:
        sums_errors = plan.sums_errors
    return plan._replace(undiscounted_decay=True, sums_errors=sums_errors)


def first_hop_without_lam(*outputs: str, plan: Plan) -> Plan:
    return plan._replace(first_hop=outputs)


def discount_bootstrap(power: str, kinds: str, *, plan: Plan) -> Plan:
    """Discount the bootstrap by γ to the power "one" or "n", whatever the window's length."""
    discount = plan.gamma ** (1 if power == "one" else plan.case.scalars["n"])
    return plan._replace(bootstrap_discount=discount, misdiscounted=rows_of(plan, kinds))


def forget_waiting_steps(kinds: str, *, plan: Plan) -> Plan:
    return plan._replace(unflushed=rows_of(plan, kinds))


def clip_errors(limit: float, *, plan: Plan) -> Plan:
    return plan._replace(largest_error=limit)


def act_greedily(plan: Plan) -> Plan:
    rows = plan.case.rows
    if "next_q" not in rows:
        return plan.with_habits("max")
    greedy = {}
    for q, action, policy in (
        ("next_q", "next_actions", "next_policy"),
        ("q_values", "actions", "policy"),
    ):
        best = rows[q].argmax(-1)
        if policy in rows:
            greedy[policy] = np.eye(rows[q].shape[-1])[best]
        elif action == "next_actions" or plan.values is not None:  # A loss scores `actions`.
            greedy[action] = best
    return plan.rebuild(plan.case.with_rows(**greedy))


def use_one_estimate(which: str, *, plan: Plan) -> Plan:
    """Both pick and score with the "online" or the "target" estimate."""
    if plan.values is None:
        return plan.with_habits(f"{which} alone")
    rows, edits = plan.case.rows, {}
    for online, target in (("q_values", "target_q"), ("next_q", "next_target_q")):
        edits[online] = edits[target] = rows[online if which == "online" else target]
    return plan.rebuild(plan.case.with_rows(**edits))


def allow_every_action(plan: Plan) -> Plan:
    rows = plan.case.rows
    allowed = {name: np.ones_like(rows[name]) for name in ("legal", "legal_now") if name in rows}
    return plan.rebuild(plan.case.with_rows(**allowed))


def read_tokens(values: str, rewards: str, gaps: str, *, plan: Plan) -> Plan:
    """Under the mask, `values` and `rewards` may be "raw" or "zeroed", and values "skipped".

    `gaps` are "skipped", add "decay" alone, or are full "steps".
    """
    rows, scalars = plan.case.rows, plan.case.scalars
    kept = rows["mask"]
    seen = {"skipped": plan.values, "raw": rows["values"], "zeroed": rows["values"] * kept}[values]
    next_values = next_rows(seen, 0)
    counted = kept | (gaps != "skipped")
    gamma, lam = (np.where(counted, scalars[name], 1.0) for name in ("gamma", "lam"))
    if gaps == "steps":
        in_gaps = rows["rewards"] * (rewards == "raw")
    else:
        in_gaps = seen - gamma * next_values  # The reward that leaves no TD error.
    paid = np.where(kept, rows["rewards"], in_gaps)
    return plan._replace(rewards=paid, values=seen, next_values=next_values, gamma=gamma, lam=lam)


def end_at_gaps(also_the_bootstrap: bool, *, plan: Plan) -> Plan:
    before_gap = ~next_rows(plan.case.rows["mask"], False)
    return plan._replace(stop=before_gap, terminal=before_gap & also_the_bootstrap)
