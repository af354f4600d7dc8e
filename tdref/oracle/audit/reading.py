"""Checks what was saved, and reads it as the oracle's names define it."""

from functools import partial
from typing import Any

import numpy as np

from tdref.arrays import as_flags, unit_interval
from tdref.oracle.audit.layout import (
    FINEST,
    Layout,
    constant,
    numbers,
    one_each,
    padded,
    precision,
    sample,
)
from tdref.oracle.audit.loading import FLAGS, GROUPS, INPUTS, OUTPUTS, SETTINGS, Saved
from tdref.oracle.audit.recording import CRITIC, LAST_END, Recording
from tdref.oracle.audit.sequences import owners
from tdref.oracle.families.sums import as_plain_returns
from tdref.oracle.families.tokens import last_kept
from tdref.oracle.plan import Plan, next_rows

Arrays = dict[str, np.ndarray]


def read(saved: Saved) -> Recording:
    """The plain reading, at the coarsest precision that it may have been computed in."""
    saved = saved.changed(**padded(saved.arrays))
    given = _needed(saved)
    if (lams := numbers("lam", saved.arrays.get("lam", ()))).size and lams.min() < lams.max():
        given["lam"] = lams
        unit_interval("lam", lams.min())  # The largest is checked as a setting.
    settings = {k: constant(k, v) for k, v in saved.arrays.items() if k in {*SETTINGS} - {*given}}
    plain = {name: numbers(name, value) for name, value in given.items()}
    lead = next(name for name in OUTPUTS if name in plain)
    usual_axis = -1 if saved.arrays.keys() & {"scores", "cu_seqlens"} else None
    layout = Layout.of(lead, plain[lead].shape, settings.pop("time_axis", usual_axis))
    held = _by_time(plain, layout, settings.pop("kl_coef", 0))
    critic_lam = settings.pop("critic_lam", None)

    kept = held["mask"] if "mask" in held else np.ones(held[lead].shape, bool)
    if not kept.any():
        raise ValueError("mask keeps no row; expected it to be true for the rows that count")
    for name in held.keys() & INPUTS:
        held[name] = _finite(name, held[name], kept, layout)
    outputs = {name: held[name] for name in OUTPUTS if name in held}
    if "td_errors" in held and "returns" in outputs:
        outputs["returns"] = outputs["returns"] - held["values"]
    scale = max(_scale(held[name][kept]) for name in held.keys() & {*INPUTS, "returns"}) or 1e-20
    rows, unknown, unkinded = _arguments(held, kept, scale)
    if "lam" in held:
        rows["lam"], settings["lam"] = held["lam"], held["lam"].max()
    # λ-returns need no `values`, and REINFORCE++ has no critic: its advantages are its returns.
    needs_critic = (
        ("mask" not in rows and outputs.keys() != {"returns"})
        or ("next_values" not in held and np.min(held.get("lam", settings.get("lam", 1))) != 1)
        or saved.lookalikes("values")
    )
    if needs_critic and held.keys().isdisjoint(("values", "td_errors")):
        raise saved.lacks("values", "values_with_last", *GROUPS * bool(saved.lookalikes(*GROUPS)))
    computed = plain.keys() & {*OUTPUTS, *CRITIC, "td_errors"}
    unused = sorted(saved.arrays.keys() - given.keys() - {*SETTINGS})
    return Recording(
        saved._replace(unread=tuple(dict.fromkeys([*saved.unread, *unused]))),
        layout,
        frozenset(held),
        rows,
        outputs,
        kept,
        unknown,
        unkinded,
        _scalars(held) | {name: float(unit_interval(name, v)) for name, v in settings.items()},
        max(FINEST, *(precision(given[name], plain[name]) for name in computed)),
        scale,
        returns_style=None
        if critic_lam is None
        else partial(_with_lam, unit_interval("critic_lam", critic_lam)),
    )


def _with_lam(lam: float, plan: Plan) -> Plan:
    return as_plain_returns(plan)._replace(lam=np.where(plan.case.rows.get("mask", True), lam, 1.0))


def _needed(saved: Saved) -> dict[str, Any]:
    """The arrays to read, where several views of one thing were saved."""
    held = saved.arrays.keys() - {*SETTINGS, "scale"}
    has_critic = not held.isdisjoint(("values", "values_with_last"))
    if held.isdisjoint(OUTPUTS):
        raise saved.lacks("advantages", "returns")
    if held.isdisjoint((*FLAGS, "mask", "cu_seqlens")) and saved.lookalikes(*FLAGS, "mask"):
        raise saved.lacks(*FLAGS, "mask")

    if "scores" in held and ("kl" in held or "rewards" not in held):
        if "kl" in held and "kl_coef" not in saved.arrays:
            raise saved.lacks("kl_coef")
        held -= {"rewards", "bootstrapped_rewards", "td_errors"}
    else:
        held -= {"scores", "kl"}
    if {"terminated", "truncated"} <= held:
        held -= {"dones", "continues", "episode_starts", "last_done"}
    if "td_errors" in held and not (has_critic and held & {"rewards", "bootstrapped_rewards"}):
        if "returns" in held and not has_critic:
            raise saved.lacks("values")
        held -= {"rewards", "bootstrapped_rewards", "next_values", "last_value"}
    elif held.isdisjoint(("rewards", "bootstrapped_rewards", "scores")):
        raise saved.lacks("rewards", "bootstrapped_rewards", "td_errors")
    elif {"rewards", "next_values", "truncated"} <= held:
        held -= {"td_errors", "bootstrapped_rewards"}
    else:
        held -= {"td_errors", "rewards"} if "bootstrapped_rewards" in held else {"td_errors"}
    return {name: value for name, value in saved.arrays.items() if name in held}


def _by_time(plain: Arrays, layout: Layout, kl_coef: float) -> Arrays:
    held = {}
    for name, array in plain.items():
        if name in ("last_value", "last_done"):
            held[name] = layout.row(name, array)
        elif name == "dones" and "episode_starts" in plain and array.size < plain[layout.lead].size:
            held["last_done"] = layout.row(name, array)  # As Stable-Baselines3 calls it.
        elif name == "values_with_last" or (name == "values" and layout.has_extra_row(array)):
            values = layout.rows(name, array, extra=True)
            held |= {"values": values[:-1], "last_value": values[-1]}
        elif name not in ("cu_seqlens", "scores", "lam"):
            held[name] = layout.rows(name, array)
    for name in held.keys() & {*FLAGS, "last_done", "mask"} - {"discounts"}:
        held[name] = as_flags(name, held[name])
    bounds = plain.get("cu_seqlens")
    owner = owners(layout, held[layout.lead].shape, bounds)
    count = owner.shape[1] if bounds is None else bounds.size - 1
    if plain.keys() & {"cu_seqlens", "scores"}:
        held["mask"] = held.get("mask", True) & (owner >= 0)
    if bounds is not None:
        held["cu_seqlens"] = owner != next_rows(owner, -1)
    for name in plain.keys() & {"scores", "lam"}:
        if plain[name].size == owner.size != count:
            held[name] = layout.rows(name, plain[name])
        else:
            held[name] = one_each(name, plain[name], count)[owner]
            if name == "scores":  # Each lies on the last kept token of its sequence.
                lasts = last_kept(held["mask"], owner != np.roll(owner, -1, 0))
                held[name] = np.where(lasts, held[name], 0)
    if "scores" in held:
        penalties = np.where(held["mask"], kl_coef * held.pop("kl", 0), 0)
        held["rewards"] = held.pop("scores") - penalties
    return held


def _finite(name: str, array: np.ndarray, kept: np.ndarray, layout: Layout) -> np.ndarray:
    """The array with 0 for what is not finite, which is allowed only under a mask."""
    finite = np.isfinite(array)
    if (broken := kept & ~finite).any():
        t, column = divmod(int(broken.argmax()), broken.shape[1])
        raise ValueError(
            f"{name}{list(layout.index(t, column))} is {array[t, column]}, so the run had "
            "diverged before any advantage was computed; audit an earlier rollout"
        )
    return array if finite.all() else np.where(finite, array, 0)


def _flags(held: Arrays, never: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`terminated`, `truncated`, and the ends that may be of either kind."""
    terminated, truncated = held.get("terminated", never), held.get("truncated", never)
    if "cu_seqlens" in held:
        terminated = terminated | (held["cu_seqlens"] & ~truncated)
    if "terminated" in held and "truncated" in held:
        ends = never
    elif "dones" in held or "continues" in held:
        ends = held["dones"] if "dones" in held else ~held["continues"]
    elif "episode_starts" in held:
        ends = next_rows(held["episode_starts"], held.get("last_done", False))
    else:
        ends = held["discounts"] == 0 if "discounts" in held else never
    if not held.keys().isdisjoint(("bootstrapped_rewards", "td_errors")):
        return ends | terminated | truncated, never, never
    if "terminated" in held:
        return terminated, truncated | (ends & ~terminated), never
    # Beside `truncated`, a flag for any end hides only a termination on the time limit.
    return terminated | ends, truncated, ends & held.get("truncated", True)


def _is_tokens(held: Arrays, ends: np.ndarray) -> bool:
    """Whether the mask marks tokens, and not merely the padding between episodes."""
    if "mask" not in held:
        return False
    kept, flags = held["mask"], held.keys() & FLAGS
    if "cu_seqlens" in held or flags == {"truncated"}:
        return True
    goes_on = np.logical_or.accumulate((kept | ends)[::-1])[::-1]
    has_gaps = (kept & ~ends & next_rows(~kept & goes_on, False)).any()
    return has_gaps or not (flags or held.keys() & {"next_values", "last_value"})


def _arguments(held: Arrays, kept: np.ndarray, scale: float) -> tuple[Arrays, Any, Any]:
    """The arguments of GAE, where `next_values` is not known, and where the kind of end is not."""
    never = np.zeros_like(kept)
    terminated, truncated, unkinded = _flags(held, never)
    if is_tokens := _is_tokens(held, terminated | truncated):
        if held.keys() & {*LAST_END, "episode_starts", "last_value"} - {"cu_seqlens"}:
            truncated = np.vstack([truncated[:-1], truncated[-1:] | ~terminated[-1:]])
    elif "mask" in held:  # Padding cuts an episode short.
        truncated = truncated | (kept & ~terminated & ~next_rows(kept, True))
        if held.keys().isdisjoint(FLAGS) and truncated.any():  # Or it follows a termination.
            terminated = unkinded = kept & ~next_rows(kept, False)
    rewards = next(held[k] for k in ("rewards", "bootstrapped_rewards", "td_errors") if k in held)
    rows = {"rewards": rewards, "terminated": terminated, "truncated": truncated}
    rows |= {"mask": kept} if is_tokens else {}
    if "td_errors" in held:  # GAE with these for rewards and a critic of zero.
        return rows | {"values": never, "next_values": never}, never, never

    values = held.get("values")
    if values is None:  # λ-returns do not read it. No stand-in should match it by chance.
        values = np.full(rewards.shape, 0 if is_tokens else scale / np.e)
        if "next_values" in held:
            shown = ~(terminated | truncated) & np.isfinite(held["next_values"])
            values[1:][shown[:-1]] = held["next_values"][:-1][shown[:-1]]
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    last = held.get("last_value", np.full(rewards.shape[1], np.nan))
    next_values = next_rows(values, np.where(np.isfinite(last), last, 0))
    # After a reset, the value that follows a row is not that of its final observation.
    unknown = (truncated & ~terminated) | unkinded
    if not is_tokens:
        unknown[-1] |= ~np.isfinite(last)
    elif "last_value" in held:
        unknown[-1] &= ~np.isfinite(last)
    if "next_values" in held:
        shown = np.isfinite(held["next_values"])
        next_values, unknown = np.where(shown, held["next_values"], next_values), unknown & ~shown
    unknown[-1] |= "episode_starts" in held and held.keys().isdisjoint(LAST_END)
    return rows | {"values": values, "next_values": next_values}, unknown, unkinded


def _scalars(held: Arrays) -> dict[str, float]:
    """The γ and λ that the arrays themselves settle."""
    scalars = {} if held.keys() & {*CRITIC, "td_errors"} else {"lam": 1.0}
    if "discounts" in held and held["discounts"].any():
        gamma = constant("discounts, where not 0,", held["discounts"][held["discounts"] != 0])
        if not 0 < gamma <= 1:
            raise ValueError(f"discounts holds {gamma}; expected γ, and 0 at an episode's end")
        # Discounts of 0 and 1 are often flags alone, with γ applied elsewhere.
        scalars |= {"gamma": gamma} if gamma < 1 else {}
    return scalars


def _scale(entries: np.ndarray) -> float:
    """The largest entry, unless it is so large that it would excuse errors in all the others."""
    sizes = np.abs(sample(entries).astype(np.float64))
    return float(min(sizes.max(), 100 * np.median(sizes))) if sizes.size else 0.0
