"""Reasons to call a check inconclusive, although every result was right.

tdref guesses how to call the function under test (the subject). If the subject is right with the
guess, but wrong with another that is just as likely, only the user can say which one applies. Each
function here yields a `Doubt`: the reason, and the option of `check` that removes it.

A hypothesis says what the function computes: tdref's own formula (the reference), perhaps with some
known faults. A context holds one way to call the function and to compare its outputs.
"""

from collections.abc import Iterator

from tdref.oracle.check.call_search import probe_cases
from tdref.oracle.check.context import CheckContext
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt


def doubts_about_done_flags(chosen: CheckContext, initial: CheckContext) -> Iterator[Doubt]:
    """A doubt if tdref passed episode starts to a parameter whose name says episode ends."""
    parameter = chosen.subject.parameter_for("episode_starts")
    by_name = initial.subject.views | initial.subject.optional_views
    if parameter and by_name[parameter] == "dones":
        yield Doubt(
            f"The function is right if `{parameter}[t]` says that step t starts an episode. If "
            "your code stores the flag that step t returned there, the function uses each flag "
            "one step too early. Look at how your code fills that array.",
            f'names={{"{parameter}": "episode_starts"}}',
        )


def doubts_about_batches(context: CheckContext, hypothesis: Hypothesis) -> Iterator[Doubt]:
    """A doubt if the subject was tested on single sequences, but is wrong on batches of them."""
    tested_layout = context.scope.form.layout
    if "B" in tested_layout or context.is_pipeline or context.subject.loop:
        return
    wrong_layouts = []
    for layout in ("BT", "TB"):  # T is time and B is batch.
        if layout not in context.reference.layouts:
            continue
        batched = context.with_form(layout=layout)
        cases = probe_cases(batched)
        answered = [trial for trial in map(batched.run_case, cases) if not trial.problem]
        if batched.fits(answered, hypothesis):
            if len(answered) == len(cases):
                return  # The subject is right with this layout, so it is written for this one.
        elif _may_be_meant_for_batches(batched, hypothesis):
            wrong_layouts.append(layout)

    if wrong_layouts:
        layout = wrong_layouts[0]
        yield Doubt(
            "The function is right on a single sequence. It also runs on a batch of sequences "
            f'(layout="{layout}"), and is wrong there. So it is right only if it never gets a '
            "batch.",
            f'layout="{layout}"  # Or "{tested_layout}", if it never gets a batch.',
        )


def _may_be_meant_for_batches(batched: CheckContext, hypothesis: Hypothesis) -> bool:
    """Code for one sequence may run on a batch by accident. That is no reason for a doubt."""
    if batched.generator.takes_column_as_group:  # Such code seldom gets only one group.
        return True
    # Batch code that mixes up its sequences is still right when they are all the same.
    identical = (case.with_columns([0] * case.shape[1]) for case in probe_cases(batched))
    return batched.fits(map(batched.run_case, identical), hypothesis)
