"""The way that a tabular case takes through its states."""

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.numbers import Numbers
from tdref.oracle.check.schedule import Draft

# Paths that chance would too often miss: each state's values, the states, the action, the rewards.
_SCRIPTS = (
    None,
    ((1, 8, 8), (0, 1, 2, 3), 2, (1, 2, 1)),  # The second of two best actions.
    ((4, 3, 1), (0, 1, 1, 2), 0, (1, -8, 8)),  # A greedy action that its own update demotes.
)


def is_scripted(draft: Draft, case: Case) -> bool:
    """Whether its ties are exact in every dtype, and so are no accident of rounding."""
    return draft.style == "ties" and case.shape[0] <= 3 and "states" in case.rows


def straight(case: Case) -> dict[str, np.ndarray]:
    """The states 0, 1, 2 and so on, as far as the table goes."""
    states, t = case.sizes()["state"], np.arange(case.shape[0])[:, None]
    return {"states": t % states, "next_states": (t + 1) % states}


def walked(case: Case, draft: Draft, turn: int, numbers: Numbers) -> Case:
    ((name, table),) = case.tables.items()
    rng, rows, steps = numbers.rng, dict(case.rows), case.shape[0]
    if is_scripted(draft, case) and table.ndim == 3:
        # With two equal tables and no second visit, either of two tied actions gives one result.
        return case.with_arrays(**straight(case), **{name: table[[0, 0]]})
    if is_scripted(draft, case) and table.shape == (4, 3) and (script := _SCRIPTS[turn % 3]):
        row, states, action, rewards = script
        path, actions = np.array(states)[:, None], np.full((steps, 1), action)
        return case.with_arrays(
            states=path[:steps],
            next_states=path[1 : steps + 1],
            actions=actions,
            next_actions=actions,
            rewards=np.array(rewards, float)[:steps, None],
            **{name: np.tile(np.array(row, float), (4, 1))},
        )

    if draft.style in ("tour", "loop"):
        rows |= {state: path * (draft.style == "tour") for state, path in straight(case).items()}
        table = numbers.untied(table) if table.ndim > 1 else table
    elif rng.random() < 0.5:  # Keep to a few states, so as to come back to them.
        few = rng.choice(case.sizes()["state"], 2)
        rows |= {state: rng.choice(few, case.shape) for state in ("states", "next_states")}
    if table.ndim == 2:  # Watkins's traces need greedy runs to live through.
        for taken, state in (("actions", "states"), ("next_actions", "next_states")):
            is_greedy = rng.random(case.shape) < (1 if draft.style in ("tour", "loop") else 0.5)
            rows[taken] = np.where(is_greedy, table[rows[state]].argmax(-1), rows[taken])
    return case.with_arrays(**rows, **{name: table})
