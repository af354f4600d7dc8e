"""What keeps a rollout whose rows agree from passing, and what a pass rests on."""

from collections.abc import Iterator

import numpy as np

from tdref.oracle.audit.inquiry import Inquiry
from tdref.oracle.audit.layout import FINEST, numbers, sample
from tdref.oracle.audit.loading import FLAGS
from tdref.oracle.audit.naming import LUCK, coincidence
from tdref.oracle.audit.recording import LAST_END, Recording
from tdref.oracle.audit.verdict import ALREADY_BOOTSTRAPPED, BOTH_FLAGS
from tdref.oracle.diagnose.report import Doubt, number
from tdref.oracle.plan import next_rows

_FINAL_VALUES = "next_values=next_values,  # Of each row's next observation, before any reset."
_IN_FLOAT32 = "rewards, values = rewards.float(), values.float()  # Before the sums are made."
_AFTER_RESET = (
    "the value of the row after it. If that row starts an episode, the run has "
    "truncation-bootstraps-reset-value. If it is the filler of next-step autoreset, save a `mask` "
    "that is false after each end"
)
_COARSEST = 0.02  # The share of a row's terms that rounding may hide.


def doubts(inquiry: Inquiry) -> Iterator[Doubt]:
    recording = inquiry.recording
    yield from recording.doubts
    if missing := [name for name in ("gamma", "lam") if name in recording.free]:
        yield Doubt(
            f"{' and '.join(f'`{name}`' for name in missing)} had to be recovered from the rows. A "
            "wrong number, or a decay that lacks its γ, would have fitted as well.",
            " ".join(f"{name}={name}," for name in missing)
            + "  # From your configuration, not from this report.",
        )
    yield from _unverifiable(inquiry)
    yield from _coarse(inquiry)
    if recording.held & {*FLAGS} == {"terminated"}:
        for advice in recording.saved.lookalikes("truncated", "dones"):
            yield Doubt(f"Time limits may not have been read. {advice}", BOTH_FLAGS)
    if recording.held & {*FLAGS, "last_done"} == {"dones", "last_done"}:
        last = numbers("last_done", recording.saved.arrays["last_done"]).ravel() != 0
        if (last != recording.ends[-1]).any():
            reason = "`last_done` differs from the last row of `dones`, which may mark first rows."
            yield Doubt(f"{reason} If so, the run has done-flag-off-by-one.", BOTH_FLAGS)
    if not recording.is_tokens:
        yield from _stand_ins(inquiry)


def _unverifiable(inquiry: Inquiry) -> Iterator[Doubt]:
    recording = inquiry.recording
    rows = recording.kept & ~inquiry.survey(inquiry.baseline).checked
    if not rows.any():
        if recording.kept.sum() <= len(recording.up_to):
            yield Doubt("A scale and a shift would fit so few rows.", "advantages=raw_advantages,")
        return
    reason = f"{rows.sum():,} of {recording.kept.sum():,} rows could not be compared"
    lacks_last_done = "episode_starts" in recording.held and recording.held.isdisjoint(LAST_END)
    if (rows & recording.unkinded).any():
        reason += ": the flags do not say which ends are time limits, and those must bootstrap."
        reason += f" {ALREADY_BOOTSTRAPPED}" * ("episode_starts" in recording.held)
        needs_finals = (recording.unknown & recording.unkinded).any()
        yield Doubt(reason, f"{BOTH_FLAGS}\n{_FINAL_VALUES}" if needs_finals else BOTH_FLAGS)
    elif recording.is_tokens or (rows & recording.ends).any():
        yield Doubt(f"{reason}: their bootstrap was not saved.", _FINAL_VALUES)
    else:
        lines = ["last_done=last_done,  # Whether the last row ended an episode."] * lacks_last_done
        if not lines or recording.held.isdisjoint(("last_value", "next_values")):
            lines.append("last_value=last_value,  # Of the observation after the last row.")
        yield Doubt(f"{reason}: what follows the last row was not saved.", "\n".join(lines))


def _coarse(inquiry: Inquiry) -> Iterator[Doubt]:
    recording, window, parameters = inquiry.recording, inquiry.window, inquiry.baseline.parameters
    allowed = float(np.median(inquiry.screen(inquiry.baseline).allowed[0][window.counted]))
    reason = f"Rounding could hide an error of {number(allowed, 2)} in each row"
    if recording.epsilon > FINEST:
        yield Doubt(f"{reason}, since they were summed or saved in half precision.", _IN_FLOAT32)
        return
    if recording.floor:
        yield Doubt(
            f"The rows are off at random, by less than {number(recording.floor, 2)}. That is too "
            "much for their own rounding, but a value normaliser or a cut to a few digits does it.",
            "values=values,  # And `next_values`: as the sums read them, after any normaliser.\n"
            "advantages=advantages,  # And `returns`: as the sums made them, with every digit.",
        )
        return
    rows, first = window.rows, next(iter(window.outputs))
    steps = rows["rewards"] + parameters.gamma * rows["next_values"] * ~rows["terminated"]
    errors = np.abs(sample((steps - rows["values"])[window.counted]))
    size = max(
        np.abs(rows["rewards"][window.counted]).max(), np.median(errors) if errors.size else 0
    )
    if first == recording.scaled and "gain" in recording.up_to:
        size = min(size * parameters.gain, np.ptp(window.outputs[first][window.counted]))
    if size and allowed > _COARSEST * size:
        remedy = "tdref.check(your_function, against=tdref.gae)  # Or audit an earlier rollout."
        yield Doubt(f"{reason}, where rewards and TD errors are about {number(size, 2)}.", remedy)


def _stand_ins(inquiry: Inquiry) -> Iterator[Doubt]:
    """Inputs that were saved after a fault had changed them, so that the results agree."""
    recording, window, declared = inquiry.recording, inquiry.window, " ".join(inquiry.declared)
    rows, kept, cut = recording.rows, recording.kept, recording.rows["truncated"]
    is_declared = "truncation" in declared
    is_doubled = cut.any() and not (recording.unkinded.any() or recording.time_limits.any())
    if is_doubled and not is_declared and rows["terminated"][~cut].mean() ** cut.sum() < LUCK:
        yield Doubt(
            "Every truncated row is terminated too, as if `terminated` held both flags. If the "
            'time limit ends the task itself, pass variant="truncation-as-termination".',
            BOTH_FLAGS,
        )
    if "values" not in recording.held or recording.held.isdisjoint(("next_values", "last_value")):
        return
    values, known = rows["values"], kept & ~recording.unknown
    limits = known & recording.time_limits & (not is_declared)
    resets = limits & next_rows(kept, False) & (not has_fillers(recording))
    inside = known & ~recording.ends & ("next_values" in recording.held)
    last = np.zeros_like(kept)
    last[-1] = known[-1] & ~recording.ends[-1] & ("last-value" not in declared)
    inside[-2:] = False
    at_limits, at_last = "At every time limit", "At the last row"
    suspects = (
        (at_limits, limits, 0, "0: truncation-as-termination"),
        (at_limits, limits, values, "its own value: truncation-bootstraps-own-value"),
        (at_limits, resets, next_rows(values, 0), _AFTER_RESET),
        # Without flags, 0 is the way to say that an episode is over.
        (at_last, last & bool(recording.held & {*FLAGS}), 0, "0: last-value-dropped"),
        (at_last, last, values, "its own value: stale-last-value"),
        (at_last, last, values[:1], "the first row's value"),
        ("Inside every episode", inside, 0, "0"),
        ("Inside every episode", inside, values, "each row's own value"),
    )
    for place, where, stand_in, what in suspects:
        if not (where & (rows["next_values"] != stand_in)).any():
            seen = where[window.times, window.columns] & window.counted
            slack = np.full(seen.shape, FINEST * recording.scale)
            if coincidence(window, seen, window.rows["next_values"], slack) < LUCK:
                yield Doubt(f"{place}, the saved bootstrap is {what}.", _FINAL_VALUES)


def has_fillers(recording: Recording) -> bool:
    """Whether so many rows are paid that those after the ends are not unpaid by chance."""
    if not recording.may_have_fillers:
        return False
    unpaid = np.mean(recording.rows["rewards"] == 0)
    after_ends = recording.ends & next_rows(recording.kept, False)
    return bool(unpaid ** after_ends.sum() < LUCK)


def _has_two_critics(recording: Recording) -> bool:
    if recording.is_tokens or not {"values", "next_values"} <= recording.held:
        return False
    gaps = np.abs(recording.rows["next_values"][:-1] - recording.rows["values"][1:])
    return bool(((gaps > recording.scale / 100) & (recording.kept & ~recording.ends)[:-1]).any())


def trusted(recording: Recording) -> Iterator[str]:
    held, saved = recording.held, recording.saved
    flags = None if recording.is_tokens else held & {*FLAGS}
    statements = {
        "that `bootstrapped_rewards` holds the right bootstrap at each time limit, and none at a "
        "termination": "bootstrapped_rewards" in held,
        "`td_errors`": "td_errors" in held,
        "`next_values`, which differs from the next row's value inside episodes, as a second "
        "critic's would": _has_two_critics(recording),
        "the scale and shift of `normalized_advantages`": "normalized_advantages" in held,
        f"that the run has {' and '.join(saved.declared)} on purpose": saved.declared,
        "that each column is one episode, since there are no flags": flags == set(),
        "that every end is `terminated`, since there is no `truncated`": flags == {"terminated"},
    }
    return (text for text, holds in statements.items() if holds)


def not_covered(recording: Recording) -> Iterator[str]:
    """The situations that the rollout never exercises."""
    kept, ends, rows = recording.kept, recording.ends, recording.rows
    if recording.is_tokens:
        runs = (kept[1:] & ~kept[:-1]).sum(0) + kept[0]
        absent = {"gaps in the mask": runs > 1, "padding after a sequence": ~kept[-1] & (runs > 0)}
    elif recording.unkinded.any() or recording.held & {"bootstrapped_rewards", "td_errors"}:
        absent = {"episode ends": ends}
    else:
        absent = {"terminations": rows["terminated"], "time limits": recording.time_limits}
        if recording.time_limits.any():
            absent["a termination on the time limit"] = rows["terminated"] & rows["truncated"]
    if not recording.is_tokens and "td_errors" not in recording.held:
        absent["an episode that the last row leaves unfinished"] = ~ends[-1]
    yield from (situation for situation, where in absent.items() if not where.any())


def invisible_faults(inquiry: Inquiry) -> Iterator[str]:
    """The faults that would have left these very numbers, however they were written."""
    for name in inquiry.faults:
        forms = (
            t._replace(parameters=inquiry.baseline.parameters) for t in inquiry.hypotheses(name)
        )
        if name not in inquiry.declared and not any(inquiry.screen(t).wrong.any() for t in forms):
            yield name
