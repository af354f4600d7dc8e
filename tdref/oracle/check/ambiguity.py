"""A subject never passes on a reading that tdref chose, if it is wrong on one as likely."""

from collections.abc import Iterator

from tdref.oracle.check.call_search import probes
from tdref.oracle.check.context import CheckContext
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import Doubt


def doubt_flags(reading: CheckContext, first: CheckContext) -> Iterator[Doubt]:
    name = reading.subject.parameter("episode_starts")
    if name and (first.subject.views | first.subject.spare)[name] == "dones":
        yield Doubt(
            f"It is right if `{name}[t]` says that row t begins an episode. If your code stores "
            "the flag that step t returned there, it reads that flag one row late.",
            f'names={{"{name}": "episode_starts"}}',
        )


def doubt_one_column(reading: CheckContext, hypothesis: Hypothesis) -> Iterator[Doubt]:
    """A subject that runs on one column may be meant for batches, and wrong only there."""
    own = reading.scope.form.layout
    if "B" in own or "case" in reading.scope.asked:
        return
    layouts = [layout for layout in ("BT", "TB") if layout in reading.reference.layouts]
    outcomes = {
        layout: _on_batches(reading.with_form(layout=layout), hypothesis) for layout in layouts
    }
    wrong = [layout for layout in layouts if outcomes[layout] == "wrong"]
    if wrong and "right" not in outcomes.values():
        yield Doubt(
            f'It also runs with layout="{wrong[0]}", and is wrong there. It is right only if it '
            "never gets a batch.",
            f'layout="{wrong[0]}"  # Or "{own}", if it never gets a batch.',
        )


def _on_batches(batched: CheckContext, hypothesis: Hypothesis) -> str | None:
    """Whether the subject is "right" or "wrong", if it may be meant for such batches."""
    cases = probes(batched)
    answered = [trial for trial in map(batched.attempt, cases) if not trial.problem]
    if batched.fits(answered, hypothesis):
        return "right" if len(answered) == len(cases) else None
    # Batch code is right on copies of one column. One group alone is seldom all that code gets.
    copies = (batched.attempt(case.with_columns([0] * case.shape[1])) for case in cases)
    is_one_group = batched.generator.takes_column_as_group
    return "wrong" if is_one_group or batched.fits(copies, hypothesis) else None
