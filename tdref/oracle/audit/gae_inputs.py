"""Converts the many ways to save flags and values to the five inputs of GAE.

Those are `rewards`, `values`, `next_values`, `terminated` and `truncated`, each as
[time, column]. The saved arrays may not determine all of them. Then a placeholder is filled in,
and the row is marked so that the audit does not rely on it.
"""

from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.kl_faults import KL_PENALTY
from tdref.oracle.audit.loading import FLAGS
from tdref.oracle.audit.rollout import LAST_END_NAMES
from tdref.oracle.plan import next_rows

Arrays = dict[str, np.ndarray]


class GaeInputs(NamedTuple):
    inputs: Arrays  # Tokens add `mask` and any KL penalty. `lam` is added if it varies.
    missing_bootstrap: np.ndarray  # The rows whose next value was not saved.
    unknown_end: np.ndarray  # The ends that may be terminations or time limits.


class _EndFlags(NamedTuple):
    terminated: np.ndarray  # Also true at each unknown end.
    truncated: np.ndarray
    unknown_end: np.ndarray


def gae_inputs(saved: Arrays, kept: np.ndarray, magnitude: float) -> GaeInputs:
    """The inputs of GAE, and the rows at which they are placeholders.

    Args:
        saved: The saved arrays, as [time, column]. `cu_seqlens` marks each sequence's last token.
        kept: The rows that are not masked out.
        magnitude: The size of the rewards and values.
    """
    never = np.zeros_like(kept)
    flags = _end_flags(saved, never)
    is_tokens = _is_tokens(saved, flags.terminated | flags.truncated)
    if is_tokens:
        flags = _with_unfinished_sequences(saved, flags)
    elif "mask" in saved:
        flags = _with_ends_before_padding(saved, flags, kept)

    reward_name = next(n for n in ("rewards", "bootstrapped_rewards", "td_errors") if n in saved)
    inputs = {
        "rewards": saved[reward_name],
        "terminated": flags.terminated,
        "truncated": flags.truncated,
    }
    if is_tokens:
        inputs["mask"] = kept
        if KL_PENALTY in saved:  # Padding may hold NaN.
            inputs[KL_PENALTY] = np.where(np.isfinite(saved[KL_PENALTY]), saved[KL_PENALTY], 0)
    if "lam" in saved:
        inputs["lam"] = saved["lam"]
    if "td_errors" in saved:  # Their sum is GAE with TD errors for rewards, and a critic of 0.
        return GaeInputs(inputs | {"values": never, "next_values": never}, never, never)

    if "values" in saved:
        values = saved["values"]
    else:
        # Returns do not depend on these. An odd number cannot equal a real bootstrap by chance.
        values = _values_without_critic(saved, flags, 0 if is_tokens else magnitude / np.e)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    next_values, missing = _next_values(saved, values, flags, is_tokens)
    inputs |= {"values": values, "next_values": next_values}
    return GaeInputs(inputs, missing, flags.unknown_end)


def _end_flags(saved: Arrays, never: np.ndarray) -> _EndFlags:
    terminated, truncated = saved.get("terminated", never), saved.get("truncated", never)
    if "cu_seqlens" in saved:
        terminated = terminated | (saved["cu_seqlens"] & ~truncated)
    dones = never if {"terminated", "truncated"} <= saved.keys() else _dones(saved, never)
    if saved.keys() & {"bootstrapped_rewards", "td_errors"}:
        # These already include the bootstrap at a time limit, so every end acts as a termination.
        return _EndFlags(dones | terminated | truncated, never, never)
    if "terminated" in saved:
        return _EndFlags(terminated, truncated | (dones & ~terminated), never)
    # A done that is not truncated is a termination. One that is truncated may be both.
    return _EndFlags(terminated | dones, truncated, dones & saved.get("truncated", True))


def _dones(saved: Arrays, never: np.ndarray) -> np.ndarray:
    """Each episode's last row, from the flags that do not say why it ended."""
    if "dones" in saved:
        return saved["dones"]
    if "continues" in saved:
        return ~saved["continues"]
    if "episode_starts" in saved:
        return next_rows(saved["episode_starts"], saved.get("last_done", False))
    if "discounts" in saved:
        return saved["discounts"] == 0
    return never


def _is_tokens(saved: Arrays, ends: np.ndarray) -> bool:
    """Whether the mask marks a language model's tokens, and not just padding between episodes."""
    if "mask" not in saved:
        return False
    kept, flag_names = saved["mask"], saved.keys() & FLAGS
    if "cu_seqlens" in saved or flag_names == {"truncated"}:
        return True
    if not flag_names and saved.keys().isdisjoint(("next_values", "last_value")):
        return True
    # Only tokens have gaps: masked rows after which the same episode goes on.
    has_later_rows = np.logical_or.accumulate((kept | ends)[::-1])[::-1]
    return bool((kept & ~ends & next_rows(~kept & has_later_rows, False)).any())


def _with_unfinished_sequences(saved: Arrays, flags: _EndFlags) -> _EndFlags:
    """A sequence of tokens is terminal at its end, unless flags or a last value say otherwise."""
    if saved.keys().isdisjoint({*LAST_END_NAMES, "episode_starts", "last_value"} - {"cu_seqlens"}):
        return flags
    truncated = flags.truncated.copy()
    truncated[-1] |= ~flags.terminated[-1]
    return flags._replace(truncated=truncated)


def _with_ends_before_padding(saved: Arrays, flags: _EndFlags, kept: np.ndarray) -> _EndFlags:
    """Padding cuts an episode short. With no flags, the episode may also have terminated there."""
    truncated = flags.truncated | (kept & ~flags.terminated & ~next_rows(kept, True))
    if saved.keys().isdisjoint(FLAGS) and truncated.any():
        last_rows = kept & ~next_rows(kept, False)
        return _EndFlags(last_rows, truncated, unknown_end=last_rows)
    return flags._replace(truncated=truncated)


def _values_without_critic(saved: Arrays, flags: _EndFlags, placeholder: float) -> np.ndarray:
    """Values for a run that saved none: the row before's `next_values`, or the placeholder."""
    values = np.full(flags.terminated.shape, placeholder)
    if "next_values" in saved:
        goes_on = ~(flags.terminated | flags.truncated) & np.isfinite(saved["next_values"])
        values[1:][goes_on[:-1]] = saved["next_values"][:-1][goes_on[:-1]]
    return values


def _next_values(
    saved: Arrays, values: np.ndarray, flags: _EndFlags, is_tokens: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's next value, and the rows that may need one that was not saved."""
    last_value = saved.get("last_value", np.full(values.shape[1], np.nan))
    has_last_value = np.isfinite(last_value)
    next_values = next_rows(values, np.where(has_last_value, last_value, 0))
    # After a reset, the next row's value is not that of the episode's final observation.
    missing = (flags.truncated & ~flags.terminated) | flags.unknown_end
    if is_tokens:
        missing[-1] &= ~has_last_value
    else:
        missing[-1] |= ~has_last_value
    if "next_values" in saved:
        is_saved = np.isfinite(saved["next_values"])
        next_values = np.where(is_saved, saved["next_values"], next_values)
        missing &= ~is_saved
    if "episode_starts" in saved and saved.keys().isdisjoint(LAST_END_NAMES):
        missing[-1] = True  # Nothing says whether the last row ended an episode.
    return next_values, missing
