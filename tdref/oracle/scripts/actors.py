"""Judges how the actor is trained: by weights on its log-probabilities, or along a critic."""

from dataclasses import replace
from functools import partial

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.scripts import laws
from tdref.oracle.scripts.accounts import Account, account_for
from tdref.oracle.scripts.comparison import RIGHT, Scaled, Trained, unscaled
from tdref.oracle.scripts.gradients import Lesson
from tdref.oracle.scripts.ledger import Ledger
from tdref.oracle.scripts.networks import Head
from tdref.oracle.scripts.variables import nearest

_FEWEST_WEIGHTS = 30  # Besides those that each update's scale and shift use up.


def judge_actor(ledger: Ledger, critics: dict[Head, Account]) -> None:
    task, climbs = ledger.steps.task, ledger.gradients.climbs
    of_states = all(head.width == 1 for head in critics)
    if any(head.takes_actions for head in critics):
        if any(lesson.numbers.min() >= 0 for lesson in climbs):
            _reversed(ledger, climbs)
        elif any(lesson.kind == "ascent" for lesson in ledger.gradients.lessons):
            _judge_entropy(ledger, climbs)
        elif climbs:
            ledger.doubt(
                f"The critic's gradient at {climbs[0].line} moves no actor.",
                "give the critic the actor's own action for the same states, not detached and\n"
                "from `rsample`, not `sample`; and step an optimiser that holds that actor",
            )
        else:
            ledger.wait("No update of the actor along the critic's gradient was seen.")
    elif ledger.weights and of_states:
        _judge_weights(ledger, next(iter(critics.values()), None))
    elif ledger.weights:
        ledger.give_up("A policy is weighed by action values, which tdref does not judge.")
    elif not critics:
        ledger.wait("No loss was found that trains a value or weighs a log-probability.")
    elif of_states:
        used = {head for each in critics.values() for head in each.law.bootstrap.heads}
        width = task.choices or len(task.half_ranges)
        if any(h.width in (width, 2 * width) for h in ledger.heads if h not in {*used, *critics}):
            ledger.wait("There is a policy, but no update of its log-probabilities was seen.")


def _judge_entropy(ledger: Ledger, climbs: list[Lesson]) -> None:
    """The actor and the critic's target must give entropy the same weight."""
    own, counted = ledger.gradients.temperature, max(law.temperature for law in ledger.laws)
    mark = "⁻" * (climbs[0].head not in ledger.critics)
    ledger.report.targets.append(f"actor: climbs Q{mark}(s, a){' − α·log π(a|s)' * (own > 0)}")
    if own < 0:
        ledger.fault("entropy-wrong-sign", climbs, "the actor's loss\n  rises with its entropy")
    elif own > 0 and not counted:
        row = "the actor's loss has an entropy term\n  and the critic's target has none"
        ledger.fault("entropy-missing", next(iter(ledger.critics.values())), row)
    elif nearest(own, [counted], 1e-3) is None:
        ledger.doubt(
            f"The critic's target has α = {number(counted)}, but the actor's loss at "
            f"{climbs[0].line} has α = {number(own)}.",
            "weigh log π by the same temperature in both, and do not detach it in the actor's loss",
        )
    elif counted == 1:
        ledger.report.not_covered.append("an α other than 1, which a missing factor would equal")


def _reversed(ledger: Ledger, lessons: list[Lesson]) -> None:
    if ledger.gradients.maximises:
        ledger.give_up("An optimiser has `maximize=True`, so the actor's direction is not known.")
    else:
        ledger.fault("actor-gradient-reversed", lessons)


def _weights(ledger: Ledger) -> Trained:
    """Where states repeat, a row's step is that of the same row in the critic's batch."""
    lessons = ledger.weights
    rows = ledger.rows(lessons, [np.zeros(len(lesson.keys)) for lesson in lessons])
    for lesson, end in zip(lessons, np.cumsum([len(x.keys) for x in lessons]), strict=True):
        part = rows[end - len(lesson.keys) : end]  # A view.
        linked = ledger.links.get((lesson.round, lesson.keys.tobytes()), -1)
        part.steps[:] = np.where(part.steps < 0, linked, part.steps)
        if lesson.entropy is None:
            part.numbers[:] = lesson.numbers
        else:
            played = np.arange(len(part)), ledger.steps.chosen[part.steps] % lesson.head.width
            part.numbers[:], part.extra[:] = lesson.numbers[played], lesson.entropy[played]
    return rows


def _judge_weights(ledger: Ledger, critic: Account | None) -> None:
    lessons, every = ledger.weights, _weights(ledger)
    ledger.report.line = ledger.report.line or lessons[0].line
    rows = every[every.numbers != 0]  # A masked row has no weight.
    if (rows.steps < 0).any():
        return ledger.lost_track((rows.steps < 0).sum(), len(rows), lessons)
    rows = rows[~ledger.fillers(rows.steps, lessons)]
    ledger.check_actions(lessons, every.steps)
    if (np.bincount(rows.updates) - 3).clip(min=0).sum() < _FEWEST_WEIGHTS:
        return ledger.wait("Too few of the actor's weights were seen.")

    keys, targets = ledger.steps.keys[rows.states], ledger.targets[rows.steps]
    baselines = [(" − V(s)", head.at(keys)[:, 0]) for head in ledger.heads if head.width == 1]
    for text, baseline in [*baselines, ("", 0)] if np.isfinite(targets).all() else ():
        for sign in (1, -1):
            if not unscaled(rows, sign * (targets - baseline)).any():
                ledger.report.targets.append(f"actor: y{text}, up to a scale and a shift")
                return None if sign > 0 else _reversed(ledger, lessons)
    return _judge_own_estimate(ledger, rows, critic)


def _judge_own_estimate(ledger: Ledger, rows: Trained, critic: Account | None) -> None:
    """The actor's weights do not come from the critic's targets."""
    steps, variables, lessons = ledger.steps, ledger.variables, ledger.weights
    own, known = laws.without_critic(variables), critic.hypothesis if critic else RIGHT
    if critic and critic.law.bootstrap.heads:
        lams = [*variables.allowed("lam"), 0.0, 1.0]
        lams += [lam / critic.law.gamma for lam in lams if 0 < lam < critic.law.gamma]
        own = [critic.law, *(replace(critic.law, lam=lam, n=1) for lam in lams)]
    for output, sign in (("advantages", 1), ("returns", 1), ("advantages", -1)):
        weights, compare = (
            replace(rows, numbers=sign * rows.numbers),
            partial(Scaled, steps, output),
        )
        account = account_for(compare, weights, own, variables, most=1, known=known)
        if account and account.is_whole:
            baseline = " − V(s)" * bool(output == "advantages" and account.law.bootstrap.heads)
            role = f"actor: y{baseline}, up to a scale and a shift, for\n         "
            ledger.accept(role, account, lessons)
            return None if sign > 0 else _reversed(ledger, lessons)

    estimates = [Scaled(steps, "advantages", law, rows).nearest(known)[1] for law in own]
    # A weight that follows its own row's reward, or its advantage's size, is wrong but in place.
    estimates += [*map(abs, estimates), steps.rewards[rows.steps]] if own else []
    agreement = max((abs(_correlation(rows, each)) for each in estimates), default=1)
    is_sure = critic and ledger.is_followed_exactly and len(np.unique(rows.steps)) > 100
    if lessons[0].broadcast:
        return ledger.fault_that_hides("shape-broadcast", lessons)
    if is_sure and agreement < 0.25:
        row = f"the weights and the advantages\n  have a correlation of {agreement:.2f}"
        return ledger.fault_that_hides("advantages-misaligned", lessons, row)
    return ledger.give_up(
        f"The actor's weights at {lessons[0].line} are not advantages or returns that tdref knows, "
        "even up to a scale and a shift. A ratio to wrong old log-probabilities would do that too."
    )


def _correlation(rows: Trained, expected: np.ndarray) -> float:
    """Within updates, each of which may have its own scale and shift."""
    groups, counts = rows.updates, np.bincount(rows.updates).clip(min=1)

    def standard(x: np.ndarray) -> np.ndarray:
        x = x - (np.bincount(groups, x) / counts)[groups]
        return x / np.sqrt(np.bincount(groups, x * x) / counts).clip(min=1e-30)[groups]

    is_varied = counts[groups] > 3
    return float((standard(rows.numbers) * standard(expected))[is_varied].mean())
