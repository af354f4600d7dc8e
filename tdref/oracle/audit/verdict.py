"""Decides whether a rollout agrees with the reference, and if not, which faults it shows.

A mismatch must be wrong under every reasonable interpretation. So before any fault is named, the
rollout is tried with normalised advantages, with other correct definitions of `returns`, and with
other meanings of its flags. A guess about the flags carries a doubt, which prevents a pass.

Everything is first judged at float32 precision. A wider allowance is used only if that gives
neither agreement nor a full explanation.

A *row* is one timestep of one environment. It is *unchecked* if it needs something that was not
saved, such as the value after a time limit. A *fault* is a known, named mistake. The user may
*declare* one as intended, with `variant`. A context's *baseline* is the reference with only the
declared faults. Normalised advantages are fitted as `saved = gain * true + offset`.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tdref.oracle.audit.advice import SAVE_BOTH_FLAGS
from tdref.oracle.audit.context import AuditContext
from tdref.oracle.audit.conversion import FLOAT32_EPSILON
from tdref.oracle.audit.fault_search import find_faults
from tdref.oracle.audit.loading import SavedRollout, names_option
from tdref.oracle.audit.parsing import parse
from tdref.oracle.audit.residuals import estimate_noise_floor
from tdref.oracle.audit.rollout import ParsedRollout
from tdref.oracle.audit.scaling import BY_VARIANCE, possible_scalings, scaling_method
from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.search import SearchResult
from tdref.oracle.families.sums import as_plain_returns, from_next_values
from tdref.oracle.plan import next_rows

_TOO_MANY_TO_FIT_BY_CHANCE = 32  # Rows, under a fitted γ and λ.
_MOST_GUESSED_ENDS = 0.5  # The largest share of rows that may be taken for unmarked episode ends.

_DONES_MAY_MARK_STARTS = Doubt(
    "`dones` fits two readings. If it was stored before each step, so that it marks an episode's "
    f"first row as in CleanRL, the rows are right: pass {names_option('episode_starts', 'dones')}. "
    "If it is the flag that each row's own step returned, your code reads it one row late "
    "(done-flag-off-by-one).",
    SAVE_BOTH_FLAGS,
)
_ZEROS_MAY_BE_PADDING = Doubt(
    "Some saved results are exactly 0. They are right only if those rows are padding, but no "
    "`mask` was saved.",
    "mask=mask,  # True for the rows that count.",
)
_ENDS_MAY_BE_UNMARKED = Doubt(
    "Some rows are right only if an episode ends there, but no saved flag marks an end there.",
    SAVE_BOTH_FLAGS,
)


class Verdict(NamedTuple):
    """The outcome of comparing a rollout with the reference.

    Attributes:
        context: The interpretation of the rollout that the outcome is about.
        agrees: Whether no row is wrong. Doubts may still prevent a pass.
        found: The faults that explain the wrong rows, if any do.
        scaling: How the advantages were normalised, if they were. It is set only if every checked
            row fits that normalisation, which may still be the wrong one, `BY_VARIANCE`.
    """

    context: AuditContext
    agrees: bool
    found: SearchResult = SearchResult()
    scaling: str | None = None

    @property
    def is_explained(self) -> bool:
        """Whether known faults explain every wrong row."""
        return bool(self.found) and self.found.explains_all

    @property
    def expected(self) -> Hypothesis:
        """What the run should have computed: the baseline, with the run's own γ and λ."""
        if self.found:
            return self.context.baseline._replace(parameters=self.found.hypotheses[0].parameters)
        return self.context.baseline


def decide(rollout: ParsedRollout, most_faults: int = 2) -> Verdict:
    """The verdict on a rollout, with at most `most_faults` faults named."""
    precise = _decide_at_precision(replace(rollout, epsilon=FLOAT32_EPSILON), most_faults)
    # With a `scaling`, the rows already fit at this precision, so a wider allowance cannot help.
    if precise.agrees or precise.scaling or precise.is_explained:
        return precise
    if rollout.epsilon > FLOAT32_EPSILON:
        if _is_exact_with_other_rates(precise.context.rollout):
            return precise
        return _decide_at_precision(rollout, most_faults)
    if noise_floor := estimate_noise_floor(precise.context.sample, precise.context.baseline):
        return _decide_at_precision(replace(rollout, noise_floor=noise_floor), most_faults)
    return precise


def _is_exact_with_other_rates(rollout: ParsedRollout) -> bool:
    """Whether another γ or λ fits at float32 precision. Then rounding is not the cause."""
    unmasked_rows = rollout.kept.sum()
    without_given_rates = replace(rollout, rates={})  # A γ or λ that is not given is fitted.
    return unmasked_rows > _TOO_MANY_TO_FIT_BY_CHANCE and AuditContext(without_given_rates).agrees


def _decide_at_precision(rollout: ParsedRollout, most_faults: int) -> Verdict:
    contexts = []
    for context in map(AuditContext, _correct_styles(rollout)):
        if context.agrees:
            return _verdict_if_rows_agree(context)
        contexts.append(context)
    guesses = [AuditContext(guess) for guess in _guesses_about_flags(contexts[0])]
    for guess in guesses:
        if guess.agrees and (verdict := _verdict_if_rows_agree(guess)).agrees:
            return verdict

    verdict = Verdict(contexts[0], agrees=False)
    if most_faults == 0:
        return verdict
    for context in contexts:
        found = find_faults(context, most_faults)
        if found and found.explains_all:
            return Verdict(context, False, _with_rival_explanations(found, guesses))
        # If each column's normalisation was undone, wrong rows may have distorted that fit. Then
        # a fault that explains only some rows is not reliable.
        is_normalisation_undone = context.rollout.outputs is not rollout.outputs
        if found and not verdict.found and not is_normalisation_undone:
            verdict = Verdict(context, False, found)
    return verdict


def _with_rival_explanations(found: SearchResult, guesses: list[AuditContext]) -> SearchResult:
    """Adds the faults that explain the rows under a guess, so that only shared ones are named."""
    hypotheses = list(found.hypotheses)
    for guess in guesses:
        rival = find_faults(guess, most=1)
        if rival.explains_all:
            hypotheses += rival.hypotheses
    return replace(found, hypotheses=hypotheses)


def _verdict_if_rows_agree(context: AuditContext) -> Verdict:
    """All checked rows agree. The fitted scale or an unchecked row may still be wrong."""
    rollout, parameters, scaling = context.rollout, context.baseline.parameters, None
    if "gain" in rollout.fitted_scaling:
        scaling = scaling_method(rollout, parameters.gain, parameters.offset)
        # Only `normalized_advantages` may have a scale that does not follow from these rows.
        is_unexplained = scaling is None and rollout.scaled_output == "advantages"
        # Dividing by the variance, in place of the standard deviation, is a fault.
        if is_unexplained or scaling == BY_VARIANCE:
            unscaled = AuditContext(replace(rollout, fitted_scaling=()))
            return Verdict(unscaled, agrees=False, scaling=scaling)
    # `most` limits only the search among wrong rows, and there are none. An unchecked row can still
    # show a fault, if its result implies the very bootstrap that the fault would use, such as 0.
    found = find_faults(context, most=0)
    return Verdict(context, not found, found, scaling)


def _correct_styles(rollout: ParsedRollout) -> Iterator[ParsedRollout]:
    """The rollout under each correct way to scale its advantages and to define its returns."""
    may_vary_returns = "returns" in rollout.outputs and rollout.returns_style is None
    for scaled in possible_scalings(rollout):
        yield scaled
        if may_vary_returns and len(rollout.outputs) > 1:
            note = "`returns` holds the plain discounted returns, not advantages plus values."
            yield replace(scaled, returns_style=as_plain_returns, notes=(*scaled.notes, note))
        if may_vary_returns and "next_values" in rollout.names:
            note = "`returns` holds λ-returns computed from `next_values`, without `values`."
            yield replace(scaled, returns_style=from_next_values, notes=(*scaled.notes, note))


def _guesses_about_flags(context: AuditContext) -> Iterator[ParsedRollout]:
    """The rollout with another meaning for its flags, or with flags that were not saved."""
    rollout = context.rollout
    flags = rollout.flag_names | (rollout.names & {"mask"})
    if rollout.flag_names == {"dones"}:
        as_starts = rollout.saved.renamed(dones="episode_starts")
        yield from _parsed_again(rollout, as_starts, _DONES_MAY_MARK_STARTS)
    if not flags:
        nonzero = next(iter(rollout.outputs.values())) != 0
        has_zeros_at_an_edge = not (nonzero[0].all() and nonzero[-1].all())
        if nonzero.any() and has_zeros_at_an_edge:
            masked = rollout.saved.changed(mask=rollout.layout.to_saved_shape(nonzero))
            yield from _parsed_again(rollout, masked, _ZEROS_MAY_BE_PADDING)
    if flags <= {"terminated"}:
        inputs, wrong = rollout.inputs, context.row_results(context.baseline).wrong
        # After a time limit, the next row belongs to a new episode and has another value.
        before_reset = inputs["next_values"] != next_rows(inputs["values"], 0)
        yield from _with_guessed_flag(rollout, "truncated", wrong & before_reset)
        if not flags:
            yield from _with_guessed_flag(rollout, "terminated", wrong)


def _parsed_again(
    rollout: ParsedRollout, saved: SavedRollout, doubt: Doubt
) -> Iterator[ParsedRollout]:
    """`saved` in each correct style, at the precision of `rollout`."""
    other = replace(
        parse(saved), doubts=(doubt,), epsilon=rollout.epsilon, noise_floor=rollout.noise_floor
    )
    return _correct_styles(other)


def _with_guessed_flag(
    rollout: ParsedRollout, name: str, ends: np.ndarray
) -> Iterator[ParsedRollout]:
    if ends.any() and ends.mean() <= _MOST_GUESSED_ENDS:
        inputs = rollout.inputs | {name: ends}
        yield replace(rollout, inputs=inputs, doubts=(_ENDS_MAY_BE_UNMARKED,))
