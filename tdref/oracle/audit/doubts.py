"""Finds the reasons why a rollout cannot pass, although no row of it is wrong.

Each reason is a `Doubt`: a way in which wrong code could have saved the same numbers, and what to
save or change to rule that out. Any doubt makes the verdict inconclusive.
"""

from collections.abc import Iterator

import numpy as np

from tdref.oracle.audit.advice import IF_ALREADY_BOOTSTRAPPED, SAVE_BOTH_FLAGS, SAVE_NEXT_VALUES
from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.conversion import FLOAT32_EPSILON, as_array, sample_nonzero
from tdref.oracle.audit.loading import FLAGS, OUTPUTS
from tdref.oracle.audit.rollout import LAST_END_NAMES, ParsedRollout
from tdref.oracle.audit.suspect_inputs import suspect_inputs
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.fit import RATES
from tdref.oracle.diagnose.report import number

# An unread result is not tested, and an unread mask hides code that ignores it. Any other array
# that was not needed for the comparison only repeats what was read.
NAMES_THAT_MUST_BE_READ = (*OUTPUTS, "mask")

_MOST_HIDDEN_SHARE = 0.02  # For a pass, rounding may hide at most this share of a TD error.


def find_doubts(context: AuditContext) -> Iterator[Doubt]:
    rollout = context.rollout
    yield from rollout.doubts
    yield from _fitted_rates(rollout)
    yield from _unchecked_rows(context)
    yield from _coarse_rounding(context)
    if not rollout.is_tokens:
        yield from _missing_flag(rollout)
        yield from suspect_inputs(context)
    yield from _conflicting_flags(rollout)
    yield from _unread_arrays(rollout)


def _fitted_rates(rollout: ParsedRollout) -> Iterator[Doubt]:
    if fitted := [name for name in RATES if name in rollout.free_parameters]:
        names = " or ".join(f"`{name}`" for name in fitted)
        arguments = " ".join(f"{name}={name}," for name in fitted)
        yield Doubt(
            f"You gave no {names}, so tdref used whatever fits the rows. Code that uses a wrong "
            "number, or decays by lam instead of gamma * lam, would fit just as well.",
            f"{arguments}  # From your configuration, not from this report.",
        )


def _unchecked_rows(context: AuditContext) -> Iterator[Doubt]:
    """Rows that need a flag or a value that was not saved."""
    rollout = context.rollout
    unchecked = rollout.kept & ~context.row_results(context.baseline).checked
    if not unchecked.any():
        if rollout.kept.sum() <= len(rollout.fitted_scaling):
            yield Doubt(
                "The advantages are normalised, and there are so few rows that some scale and "
                "shift would fit any result.",
                "advantages=raw_advantages,  # Before they are normalised.",
            )
        return
    count = f"{unchecked.sum():,} of {rollout.kept.sum():,} rows could not be compared"
    if (unchecked & rollout.unknown_end).any():
        yield _unknown_ends(rollout, count)
    elif rollout.is_tokens or (unchecked & rollout.ends).any():
        yield Doubt(
            f"{count}. They need the value of the next observation, as at a time limit, and that "
            "value was not saved.",
            SAVE_NEXT_VALUES,
        )
    else:
        yield _unknown_last_step(rollout, count)


def _unknown_ends(rollout: ParsedRollout, count: str) -> Doubt:
    reason = (
        f"{count}. They end an episode, but the flags do not say whether it terminated or reached "
        "a time limit. A time limit must bootstrap, and a termination must not."
    )
    if "episode_starts" in rollout.names:
        reason += f" {IF_ALREADY_BOOTSTRAPPED}"
    if (rollout.missing_bootstrap & rollout.unknown_end).any():
        return Doubt(reason, f"{SAVE_BOTH_FLAGS}\n{SAVE_NEXT_VALUES}")
    return Doubt(reason, SAVE_BOTH_FLAGS)


def _unknown_last_step(rollout: ParsedRollout, count: str) -> Doubt:
    lacks_flag = "episode_starts" in rollout.names and rollout.names.isdisjoint(LAST_END_NAMES)
    lacks_value = rollout.names.isdisjoint(("last_value", "next_values"))
    lines = []
    if lacks_flag:
        lines.append("last_done=last_done,  # Whether the last step ended an episode.")
    if lacks_value or not lacks_flag:
        lines.append("last_value=last_value,  # The value of the observation after the last step.")
    reason = f"{count}. They are the rollout's last step, and what follows it was not saved."
    return Doubt(reason, "\n".join(lines))


def _coarse_rounding(context: AuditContext) -> Iterator[Doubt]:
    """Rounding that is large enough to hide a fault."""
    rollout = context.rollout
    allowances = context.residuals(context.baseline).allowed[0][context.sample.counted]
    allowed = float(np.median(allowances))
    hidden = f"Rounding could hide an error of {number(allowed, 2)} in each row"
    if rollout.epsilon > FLOAT32_EPSILON:
        yield Doubt(
            f"{hidden}, because the rows were computed or saved in half precision.",
            "rewards, values = rewards.float(), values.float()  # In your code, before the sums.",
        )
    elif rollout.noise_floor:
        yield Doubt(
            f"The rows have random errors below {number(rollout.noise_floor, 2)}, which is more "
            "than float32 rounding explains. A value normaliser causes such errors, and so does "
            "saving only a few digits. A small fault could hide among them.",
            "values=values,  # And next_values: exactly as your GAE code read them.\n"
            "advantages=advantages,  # And returns: exactly as it wrote them, with every digit.",
        )
    elif (signal := _signal_size(context)) and allowed > _MOST_HIDDEN_SHARE * signal:
        yield Doubt(
            f"{hidden}. That is too much, since the rewards and TD errors are only about "
            f"{number(signal, 2)}.",
            "tdref.check(your_function, against=tdref.gae)  # Or audit an earlier rollout.",
        )


def _signal_size(context: AuditContext) -> float:
    """The size of the rewards and TD errors, in the units of the first saved output."""
    rollout, sample, parameters = context.rollout, context.sample, context.baseline.parameters
    inputs, counted = sample.inputs, sample.counted
    targets = inputs["rewards"] + parameters.gamma * inputs["next_values"] * ~inputs["terminated"]
    td_sizes = np.abs(sample_nonzero((targets - inputs["values"])[counted]))
    size = max(
        np.abs(inputs["rewards"][counted]).max(), np.median(td_sizes) if td_sizes.size else 0
    )
    output = next(iter(sample.outputs))
    if output == rollout.scaled_output and "gain" in rollout.fitted_scaling:
        size = min(size * parameters.gain, np.ptp(sample.outputs[output][counted]))
    return float(size)


def _missing_flag(rollout: ParsedRollout) -> Iterator[Doubt]:
    """Code that ignores a kind of episode end agrees with inputs that do not mark it."""
    saved, advice = rollout.flag_names, rollout.saved.mapping_advice(*FLAGS)
    if not saved:
        reason = (
            "No flags were saved, so code that ignores episode ends would agree too. If no episode "
            "ends in this rollout, pass terminated=False and truncated=False (command line: "
            "--no-terminations --no-time-limits)."
        )
    elif saved == {"truncated"}:
        reason = (
            "`terminated` was not saved, so code that ignores terminations would agree too. If no "
            "episode terminates, pass terminated=False (command line: --no-terminations)."
        )
    elif saved == {"terminated"} and "truncation-as-termination" not in rollout.saved.declared:
        reason = (
            "`truncated` was not saved, so code that ignores time limits, or treats them as "
            "terminations, would agree too. If no episode reaches a time limit, pass "
            "truncated=False (command line: --no-time-limits)."
        )
    else:
        return
    yield Doubt(" ".join([reason, *advice]), SAVE_BOTH_FLAGS)


def _unread_arrays(rollout: ParsedRollout) -> Iterator[Doubt]:
    """A saved key that seems to hold a result or a mask, but was not read under its own name."""
    for name in NAMES_THAT_MUST_BE_READ:
        for key in rollout.saved.unread_synonyms(name):
            yield Doubt(
                f"The key `{key}` was not read, but it may hold `{name}`. If so, an error could "
                "have gone unseen. If it holds something else, leave it out of the rollout.",
                f'names={{"{name}": "{key}"}},  # Command line: --names {name}={key}',
            )


def _conflicting_flags(rollout: ParsedRollout) -> Iterator[Doubt]:
    if rollout.flag_names == {"dones"} and "last_done" in rollout.names:
        last_done = as_array("last_done", rollout.saved.arrays["last_done"]).ravel() != 0
        if (last_done != rollout.ends[-1]).any():
            yield Doubt(
                "`last_done` differs from the last row of `dones`. So `dones` may mark each "
                "episode's first row, while your code uses it as if it marked the last "
                "(done-flag-off-by-one).",
                SAVE_BOTH_FLAGS,
            )
