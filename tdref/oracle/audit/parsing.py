"""Checks the saved arrays, and builds the plain interpretation of them.

A run can save the same facts in several ways: `dones` or two flags, `rewards` or `td_errors`, one
score for a sequence or a reward for each token. `parse` chooses which arrays to use, brings them
to [time, column], and lets `gae_inputs` convert them to the inputs of GAE.
"""

from functools import partial

import numpy as np

from tdref.arrays import as_flags, unit_interval
from tdref.oracle.audit.conversion import (
    FLOAT32_EPSILON,
    as_array,
    as_scalar,
    computed_epsilon,
    one_per_sequence,
    sample_nonzero,
    with_lists_padded,
)
from tdref.oracle.audit.gae_inputs import Arrays, gae_inputs
from tdref.oracle.audit.kl_faults import KL_PENALTY
from tdref.oracle.audit.layout import Layout
from tdref.oracle.audit.loading import (
    FLAGS,
    GROUPS,
    OUTPUTS,
    REWARDS_AND_VALUES,
    SETTINGS,
    SavedRollout,
)
from tdref.oracle.audit.rollout import AUTORESET_ROWS, CRITIC_NAMES, ParsedRollout
from tdref.oracle.audit.sequences import sequence_ids
from tdref.oracle.diagnose.fit import RATES
from tdref.oracle.families.sums import as_plain_returns
from tdref.oracle.families.tokens import last_kept
from tdref.oracle.form import one_of
from tdref.oracle.plan import Change, Plan, next_rows

# An entry above this many medians is an outlier. Its size must not excuse errors in other rows.
_OUTLIER_RATIO = 100
_LEAST_MAGNITUDE = 1e-20  # For a rollout of zeros, since errors are divided by their allowance.


def parse(saved: SavedRollout) -> ParsedRollout:
    """The rollout with every array taken to be what its name says. Raises on bad input."""
    saved = with_lists_padded(saved)
    used = _names_to_use(saved)
    arrays = {name: as_array(name, value) for name, value in saved.arrays.items() if name in used}
    settings = {
        name: as_scalar(name, value)
        for name, value in saved.arrays.items()
        if name in SETTINGS and name not in used
    }
    output = next(name for name in OUTPUTS if name in arrays)
    default_time_axis = -1 if saved.arrays.keys() & {"scores", "cu_seqlens"} else None
    layout = Layout.of(output, arrays[output].shape, settings.get("time_axis", default_time_axis))

    rows = _by_time(arrays, layout)
    rows |= _from_sequences(arrays, rows, layout)
    if "kl" in rows:
        rows[KL_PENALTY] = settings["kl_coef"] * rows.pop("kl")
    if "scores" in rows:
        rows["rewards"] = rows.pop("scores") - np.where(rows["mask"], rows.get(KL_PENALTY, 0), 0)
    kept = rows["mask"] if "mask" in rows else np.ones(rows[output].shape, bool)
    if not kept.any():
        raise ValueError("mask keeps no row; expected it to be true for the rows that count")
    for name in rows.keys() & REWARDS_AND_VALUES:
        rows[name] = _finite(name, rows[name], kept, layout)

    magnitude = _magnitude(rows, kept)
    inputs, missing_bootstrap, unknown_end = gae_inputs(rows, kept, magnitude)
    _require_critic(saved, rows, settings, is_tokens="mask" in inputs)
    unused = sorted(saved.arrays.keys() - used - set(SETTINGS))
    computed = arrays.keys() & {*OUTPUTS, *CRITIC_NAMES}  # Rewards may be exact in any dtype.
    epsilons = [computed_epsilon(saved.arrays[name], arrays[name]) for name in computed]
    rollout = ParsedRollout(
        saved=saved._replace(unread=tuple(dict.fromkeys([*saved.unread, *unused]))),
        layout=layout,
        names=frozenset(rows),
        inputs=inputs,
        outputs=_outputs(rows),
        kept=kept,
        missing_bootstrap=missing_bootstrap,
        unknown_end=unknown_end,
        rates=_rates(rows, settings),
        epsilon=max(FLOAT32_EPSILON, *epsilons),
        magnitude=magnitude,
        last_value=rows.get("last_value"),
        has_second_critic=bool(settings.get("second_critic", False)),
        returns_style=_returns_style(settings.get("critic_lam")),
    )
    for name in saved.declared:
        one_of("variant", name, [*rollout.faults, AUTORESET_ROWS])
    return rollout


def _names_to_use(saved: SavedRollout) -> set[str]:
    """The arrays to read. Of several that hold the same facts, the most basic ones are used."""
    names = saved.arrays.keys() - {*SETTINGS, "scale"}
    if names.isdisjoint(OUTPUTS):
        raise saved.missing_error("advantages", "returns")
    if names.isdisjoint((*FLAGS, "mask", "cu_seqlens")) and saved.mapping_advice(*FLAGS, "mask"):
        raise saved.missing_error(*FLAGS, "mask")

    if "scores" in names and ("kl" in names or "rewards" not in names):
        if "kl" in names and "kl_coef" not in saved.arrays:
            raise saved.missing_error("kl_coef")
        names -= {"rewards", "bootstrapped_rewards", "td_errors"}
    else:
        names -= {"scores", "kl"}
    if {"terminated", "truncated"} <= names:
        names -= {"dones", "continues", "episode_starts", "last_done"}
    names -= _redundant_reward_names(saved, names)

    lams = as_array("lam", saved.arrays.get("lam", ()))
    if lams.size and lams.min() < lams.max():  # Then it is an array, and not a setting.
        names.add("lam")
    return names


def _redundant_reward_names(saved: SavedRollout, names: set[str]) -> set[str]:
    """Chooses one of `rewards`, `bootstrapped_rewards` and `td_errors`, and gives what to drop."""
    has_values = not names.isdisjoint(("values", "values_with_last"))
    has_rewards = not names.isdisjoint(("rewards", "bootstrapped_rewards"))
    if "td_errors" in names and not (has_values and has_rewards):
        if "returns" in names and not has_values:
            raise saved.missing_error("values")
        return {"rewards", "bootstrapped_rewards", "next_values", "last_value"}
    if not has_rewards and "scores" not in names:
        raise saved.missing_error("rewards", "bootstrapped_rewards", "td_errors")
    if {"rewards", "next_values", "truncated"} <= names or "bootstrapped_rewards" not in names:
        return {"td_errors", "bootstrapped_rewards"}
    return {"td_errors", "rewards"}


def _by_time(arrays: Arrays, layout: Layout) -> Arrays:
    """The arrays as [time, column], or as [column] for `last_value` and `last_done`."""
    rows = {}
    for name, array in arrays.items():
        if name in ("last_value", "last_done"):
            rows[name] = layout.by_column(name, array)
        elif name in ("terminated", "truncated") and array.ndim == 0 and not array:
            rows[name] = layout.by_time(name, np.zeros(layout.shape, bool))  # It is never set.
        elif name == "dones" and "episode_starts" in arrays and array.size < np.prod(layout.shape):
            rows["last_done"] = layout.by_column(name, array)  # Stable-Baselines3's name for it.
        elif name == "values_with_last" or (name == "values" and layout.has_extra_step(array)):
            values = layout.by_time_with_extra_step(name, array)
            rows |= {"values": values[:-1], "last_value": values[-1]}
        elif name not in ("cu_seqlens", "scores", "lam"):  # `_from_sequences` reads these.
            rows[name] = layout.by_time(name, array)
    for name in rows.keys() & {*FLAGS, "last_done", "mask"} - {"discounts"}:
        rows[name] = as_flags(name, rows[name])
    return rows


def _from_sequences(arrays: Arrays, rows: Arrays, layout: Layout) -> Arrays:
    """What was saved once for each sequence, as [time, column], and the mask that goes with it."""
    bounds = arrays.get("cu_seqlens")
    ids = sequence_ids(layout, rows[layout.output].shape, bounds)
    count = ids.shape[1] if bounds is None else bounds.size - 1
    result = {}
    if arrays.keys() & {"cu_seqlens", "scores"}:
        result["mask"] = rows.get("mask", True) & (ids >= 0)
    if bounds is not None:
        result["cu_seqlens"] = ids != next_rows(ids, -1)  # True at each sequence's last token.
    for name in arrays.keys() & {"scores", "lam"}:
        is_per_token = arrays[name].size == ids.size and ids.size != count
        if is_per_token:
            result[name] = layout.by_time(name, arrays[name])
            continue
        result[name] = one_per_sequence(name, arrays[name], count)[ids]
        if name == "scores":  # A score is the reward of its sequence's last kept token.
            is_scored = last_kept(result["mask"], ids != np.roll(ids, -1, 0))
            result[name] = np.where(is_scored, result[name], 0)
    return result


def _finite(name: str, array: np.ndarray, kept: np.ndarray, layout: Layout) -> np.ndarray:
    """The array with 0 for NaN and infinity, which are allowed only in masked rows."""
    finite = np.isfinite(array)
    if (broken := kept & ~finite).any():
        t, column = divmod(int(broken.argmax()), broken.shape[1])
        raise ValueError(
            f"{name}{list(layout.saved_index(t, column))} is {array[t, column]}, so the run had "
            "diverged before any advantage was computed. Audit an earlier rollout."
        )
    return array if finite.all() else np.where(finite, array, 0)


def _magnitude(rows: Arrays, kept: np.ndarray) -> float:
    """The size of the largest reward, value or return that is not an outlier."""
    largest = 0.0
    for name in rows.keys() & {*REWARDS_AND_VALUES, "returns"}:
        sizes = np.abs(sample_nonzero(rows[name][kept]).astype(np.float64))
        if sizes.size:
            largest = max(largest, float(min(sizes.max(), _OUTLIER_RATIO * np.median(sizes))))
    return largest or _LEAST_MAGNITUDE


def _require_critic(
    saved: SavedRollout, rows: Arrays, settings: dict[str, float], is_tokens: bool
) -> None:
    """Raises if `values` is needed and was not saved.

    Returns need no `values` if λ is 1 or `next_values` is saved. Tokens may have no critic, as in
    REINFORCE++, where the advantages are the returns.
    """
    if rows.keys() & {"values", "td_errors"}:
        return
    has_advantages = rows.keys() & OUTPUTS != {"returns"}
    least_lam = np.min(rows.get("lam", settings.get("lam", 1)))
    if (
        (has_advantages and not is_tokens)
        or (least_lam != 1 and "next_values" not in rows)
        or saved.mapping_advice("values")
    ):
        group_names = GROUPS if saved.mapping_advice(*GROUPS) else ()
        raise saved.missing_error("values", "values_with_last", *group_names)


def _outputs(rows: Arrays) -> Arrays:
    outputs = {name: rows[name] for name in OUTPUTS if name in rows}
    if "td_errors" in rows and "returns" in outputs:  # TD errors are summed with a critic of 0.
        outputs["returns"] = outputs["returns"] - rows["values"]
    return outputs


def _rates(rows: Arrays, settings: dict[str, float]) -> dict[str, float]:
    """γ and λ, as far as they were given or follow from the arrays."""
    rates = {}
    if rows.keys().isdisjoint(CRITIC_NAMES):
        rates["lam"] = 1.0
    if "discounts" in rows and rows["discounts"].any():
        gamma = as_scalar("discounts, where not 0,", rows["discounts"][rows["discounts"] != 0])
        if not 0 < gamma <= 1:
            raise ValueError(f"discounts holds {gamma}; expected gamma, and 0 at an episode's end")
        if gamma < 1:  # Discounts of 0 and 1 are often only flags, with γ applied elsewhere.
            rates["gamma"] = gamma
    for name in RATES:
        if name in settings:
            rates[name] = float(unit_interval(name, settings[name]))
    if "lam" in rows:
        unit_interval("lam", rows["lam"].min())
        rates["lam"] = float(unit_interval("lam", rows["lam"].max()))
    return rates


def _returns_style(critic_lam: float | None) -> Change | None:
    """How `returns` is computed, if it has its own λ."""
    if critic_lam is None:
        return None
    return partial(_returns_with_lam, unit_interval("critic_lam", critic_lam))


def _returns_with_lam(lam: float, plan: Plan) -> Plan:
    # A masked token is skipped, so it adds no decay.
    return as_plain_returns(plan)._replace(lam=np.where(plan.case.rows.get("mask", True), lam, 1.0))
