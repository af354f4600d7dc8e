"""Judges what a critic is trained towards."""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.scripts import bootstraps, laws
from tdref.oracle.scripts.accounts import LIKELY, MOSTLY, Account, account_for
from tdref.oracle.scripts.bootstraps import Bootstrap
from tdref.oracle.scripts.comparison import Lookup, Scaled, Trained
from tdref.oracle.scripts.gradients import Lesson
from tdref.oracle.scripts.ledger import Ledger
from tdref.oracle.scripts.networks import Head


def judge_critic(ledger: Ledger, head: Head) -> Account | None:
    """The account of all its targets, if there is one."""
    steps, variables, lessons = ledger.steps, ledger.variables, ledger.critics[head]
    ledger.report.line = ledger.report.line or lessons[0].line
    every, kept, options = (_spreads if lessons[0].kind == "spread" else _targets)(ledger, head)
    rows = every[kept]
    if not len(rows) or (rows.states < 0).any():
        ledger.lost_track((rows.states < 0).sum(), len(every), lessons)
        return None

    sums, targets = steps.are_fresh(rows.states, rows.rounds), np.full(len(steps.states), np.nan)
    targets[rows.steps[rows.steps >= 0]] = rows.numbers[rows.steps >= 0]
    candidates = [*laws.fitted(options, variables, steps, targets, rows.tolerance, sums)]
    candidates = candidates or [*laws.stated(options, variables, sums)]
    nearest = account_for(partial(Lookup, steps, head), rows, candidates, variables)
    account = nearest if nearest and nearest.is_whole else _standardised(ledger, head, rows)
    if account is None:
        _otherwise(ledger, head, rows, options[:1], nearest, candidates)
        return None

    at = np.full(len(every), -1)
    at[kept] = account.comparison.nearest(account.hypothesis)[0]
    ledger.targets[at[kept]] = rows.numbers
    ledger.fillers(at, lessons)  # Where states repeat, only its target tells a filler.
    ledger.check_actions(lessons, at)
    batches = np.split(np.where(kept, at, every.steps), np.cumsum([len(x.keys) for x in lessons]))
    for lesson, batch in zip(lessons, batches, strict=False):
        ledger.links[lesson.round, lesson.keys.tobytes()] = batch
    if head.takes_actions:
        _check_twins(ledger, head, account.law)
    ledger.accept("critic: ", account, lessons)
    return account


def _spreads(ledger: Ledger, head: Head) -> tuple[Trained, np.ndarray, list[Bootstrap]]:
    lessons = ledger.critics[head]
    rows = ledger.rows(lessons, [bootstraps.direction(lesson.numbers) for lesson in lessons])
    first = lessons[0].numbers
    is_softmax = abs(first.sum(1)).max() < 1e-4 * abs(first).max()
    known = ledger.heads, is_softmax, ledger.steps, ledger.variables
    return rows, ~ledger.fillers(rows.steps, lessons), [*bootstraps.of_distributions(head, *known)]


def _targets(ledger: Ledger, head: Head) -> tuple[Trained, np.ndarray, list[Bootstrap]]:
    """Every row, which of them to compare, and the bootstraps that they may have."""
    lessons, steps = ledger.critics[head], ledger.steps
    rows = ledger.rows(lessons, [lesson.numbers for lesson in lessons])
    entries = np.arange(len(rows)), np.concatenate([lesson.columns for lesson in lessons])
    if lessons[0].broadcast == "product":  # The targets are still to be seen.
        effect = "once it is weighed or masked, so every row gets the mean weight"
        ledger.fault("shape-broadcast", lessons, f"{_square(lessons[0])}\n  {effect}")

    def are_outputs_of(other: Head) -> np.ndarray:
        return abs(other.at(steps.keys[rows.states])[entries] - rows.numbers) < 1e-7

    kept = ~ledger.fillers(rows.steps, lessons, moves=~are_outputs_of(head))
    for other in ledger.heads[:20] if head.width > 1 else ():
        if other.width == head.width and (held := are_outputs_of(other)).mean() > 0.3:
            ledger.note("The actions not taken are trained towards another network's outputs.")
            kept &= ~held
    return rows, kept, [*bootstraps.of_values(head, ledger.heads, {*ledger.critics}, steps)]


def _square(lesson: Lesson) -> str:
    size = len(lesson.keys)
    return f"the loss of {size} rows\n  has a term of shape [{size}, {size}]"


def _check_twins(ledger: Ledger, head: Head, law: laws.Law) -> None:
    lessons, used = ledger.critics[head], law.bootstrap.heads
    if len(used) == 1 and any(other.bootstrap.heads == used for other in ledger.laws):
        ledger.fault("one-critic-only", lessons)
    if len(used) == len(ledger.critics) == 1 and law.reference == "td3_targets":
        ledger.note("With one critic, as here, tdref.td3_targets gives DDPG's targets.")
    if len(used) > len(ledger.critics):
        ledger.wait(f"The target reads {len(used)} critics, but fewer were seen to be trained.")
    lagging = [each for each in used if each not in ledger.critics]
    is_stored = any(np.array_equal(each.fed, x.actions) for each in lagging for x in lessons[-9:])
    if is_stored or any(each.unchosen for each in lagging):
        place = f"The target at {lessons[0].line}"
        ledger.doubt(f"{place} values an action that no network picked in the next state.")


def _is_of_known_states(head: Head, rows: Trained) -> bool:
    return head.width == 1 and not head.takes_actions and bool((rows.steps >= 0).all())


def _standardised(ledger: Ledger, head: Head, rows: Trained) -> Account | None:
    """Monte Carlo returns, scaled and shifted. No bootstrap reads them, so that does no harm."""
    steps, variables = ledger.steps, ledger.variables
    if not _is_of_known_states(head, rows) or np.bincount(rows.rounds).max() < 8:
        return None
    by_round, plain = replace(rows, updates=rows.rounds), laws.without_critic(variables)
    account = account_for(partial(Scaled, steps, "returns"), by_round, plain, variables, most=1)
    if not (account and account.is_whole):
        return None
    ledger.note("The returns are scaled and shifted before the critic is trained on them.")
    if len(cut := rows.steps[(steps.truncated & ~steps.terminated & ~steps.abandoned)[rows.steps]]):
        row = f"{steps.place(cut[0])}\n  is trained on its reward alone"
        ledger.fault("truncation-as-termination", ledger.critics[head], row)
    return account


def _otherwise(
    ledger: Ledger,
    head: Head,
    rows: Trained,
    own: list[Bootstrap],
    nearest: Account | None,
    candidates: list[laws.Law],
) -> None:
    """No formula gives all the targets. Name a cause that is certain, or say what was seen."""
    steps, variables, lessons = ledger.steps, ledger.variables, ledger.critics[head]
    if lessons[0].broadcast == "sum" and lessons[0].kind == "targets":
        return ledger.fault_that_hides("shape-broadcast", lessons, _square(lessons[0]))
    if nearest is None:
        return ledger.give_up(f"No formula that tdref knows fits the loss at {lessons[0].line}.")
    if nearest.found:
        ledger.accept("critic: ", nearest, lessons)
    elif _is_of_known_states(head, rows) and np.bincount(rows.updates).max() >= 8:
        errors = replace(rows, numbers=rows.numbers - head.at(steps.keys[rows.states])[:, 0])
        sums = laws.stated(own, variables, sums=True)
        scaled = account_for(partial(Scaled, steps, "advantages"), errors, sums, variables, most=1)
        if scaled and scaled.is_whole:
            ledger.fault_that_hides("returns-from-normalized-advantages", lessons)
            return ledger.accept("critic: ", scaled, lessons)

    wrong = nearest.comparison.wrong(nearest.hypothesis)
    tried = dict.fromkeys([nearest.law, *candidates[: LIKELY * (wrong.mean() > MOSTLY)]])
    lookups = (Lookup(steps, head, law, rows[wrong], anywhere=True) for law in tried)
    loose = min(
        lookups,
        key=lambda each: each.wrong(nearest.hypothesis).mean() + each.luck(nearest.hypothesis),
    )
    fits = ~loose.wrong(nearest.hypothesis)
    is_many = len(np.unique(loose.rows.numbers[fits].astype(np.float32))) > 30
    if (
        is_many
        and fits.mean() > loose.luck(nearest.hypothesis) + 0.3
        and ledger.is_followed_exactly
    ):
        at, other = loose.rows.steps[fits][0], loose.nearest(nearest.hypothesis)[0][fits][0]
        state = f"the state of {steps.place(at)}" if at >= 0 else "another state"
        row = f"{state}\n  is trained towards the target of {steps.place(other)}"
        return ledger.fault_that_hides("targets-misaligned", lessons, row)
    return ledger.give_up(_unexplained(ledger, nearest, wrong, lessons[0].line))


def _unexplained(ledger: Ledger, nearest: Account, wrong: np.ndarray, line: str) -> str:
    steps, text = ledger.steps, f"The targets at {line} follow no formula that tdref knows."
    if wrong.mean() < 0.9:
        at = nearest.comparison.nearest(nearest.hypothesis)[0][wrong]
        kinds = {"terminated": steps.terminated, "truncated": steps.truncated, "ends": steps.ended}
        kind = next((f", all of them {k}" for k, rows in kinds.items() if rows[at].all()), "")
        text += f" The nearest is {nearest.law}."
        text += f" {wrong.sum():,} of {len(wrong):,} rows differ from it{kind}."
    if ledger.strangers > 2:
        return f"{text} Some inputs of the networks could not be traced to an observation."
    return f"{text} That may be a bug, or rewards that the script shapes or normalises itself."
