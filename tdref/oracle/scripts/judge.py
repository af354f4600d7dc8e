"""The verdict. A pass accounts for every gradient that was applied, and met every kind of end."""

import numpy as np

from tdref.oracle.diagnose.report import number
from tdref.oracle.scripts.actors import judge_actor
from tdref.oracle.scripts.critics import judge_critic
from tdref.oracle.scripts.environments import LONGEST_LIMIT
from tdref.oracle.scripts.gradients import Lesson
from tdref.oracle.scripts.history import Steps
from tdref.oracle.scripts.ledger import Ledger

_FEWEST_ENDS = 3  # Of each kind, among the rows that were compared.
_FEWEST_MISSED = 14  # With this many first rows trained on and no last one, luck is 1 in 16,000.
_SYMBOLS = {"gamma": "γ", "lam": "λ", "temperature": "α"}
_UNREAD = {
    "odd": "is neither a squared or Huber error, a cross-entropy nor a quantile loss",
    "climb": "is linear in the output of a network that it trains",
    "coupled": "ties together outputs that belong to different states or actions",
    "stale": "is added to the last step's gradient: `zero_grad` was not called between them",
}
_AS_TERMINATION = "truncation-as-termination"


def has_met_ends(ledger: Ledger) -> bool:
    """Whether the rows so far are worth judging."""
    keys = [lesson.keys for lesson in ledger.gradients.lessons if lesson.keys is not None]
    steps = ledger.steps
    met = np.isin(steps.keys[steps.states], np.concatenate([[-1], *keys]))
    kinds = (steps.terminated & ~steps.truncated, steps.truncated & ~steps.terminated)
    is_late = met.sum() > 1000 or (met & steps.first).sum() >= _FEWEST_MISSED
    return is_late or all((met & kind).sum() >= _FEWEST_ENDS for kind in kinds)


def judge(ledger: Ledger) -> None:
    """Fill in the ledger's report."""
    for lesson in ledger.gradients.lessons:
        if lesson.kind == "entangled":
            ledger.fault_that_hides("advantage-not-detached", [lesson])
        elif lesson.kind == "coupled" and _joins_neighbours(ledger.steps, lesson):
            ledger.fault_that_hides("target-not-detached", [lesson])
        elif lesson.kind in _UNREAD and ledger.is_understood:
            ledger.give_up(f"The loss at {lesson.line} {_UNREAD[lesson.kind]}.")
    if not ledger.report.faults:
        accounts = {head: judge_critic(ledger, head) for head in ledger.critics}
        if ledger.is_understood:
            judge_actor(ledger, {head: each for head, each in accounts.items() if each})
    if ledger.is_understood and ledger.laws:
        _confirm_numbers(ledger)
        _require_ends(ledger)
    _require_real_limit(ledger)
    if ledger.gradients.is_huber:
        ledger.note("The loss is Huber's.")
    ledger.report.compared = int(ledger.compared.sum())


def _joins_neighbours(steps: Steps, lesson: Lesson) -> bool:
    first, *others = steps.index(lesson.keys)
    near = np.r_[steps.successors[steps.states == first], steps.states[steps.successors == first]]
    return bool(np.isin(near[near != first], others).any())


def _confirm_numbers(ledger: Ledger) -> None:
    """A recovered number counts only if it was given, or if the script holds it."""
    variables = ledger.variables
    unconfirmed = {k: x for each in ledger.laws for k, x in each.unconfirmed(variables).items()}
    lams, stated = [each.lam or 0.0 for each in ledger.laws], variables.stated("lam")
    is_meant = "lam" in variables.given or (any(lams) and max(stated, default=1) < 1)
    if is_meant and not {*stated} & {*lams}:  # It has a λ, and nothing uses it.
        unconfirmed.setdefault("lam", max(lams))
    gammas = variables.stated("gamma")
    if any(law.gamma != law.lam in gammas and law.gamma in stated for law in ledger.laws):
        reason = "It holds γ and λ under each other's names too, so a call may have swapped them."
        ledger.doubt(reason, "pass --gamma and --lam with the values that you intend")
    for symbol, held, used in (("γ", gammas, [x.gamma for x in ledger.laws]), ("λ", stated, lams)):
        if {*held} & {*used} and (idle := sorted({*held} - {*used})):
            ledger.note(f"It also holds {symbol} = {number(idle[0])}, and does not train with it.")
    if not all(law.scale for law in ledger.laws):
        reason = "The environment's rewards never reach the targets."
        ledger.doubt(reason, "if the script pays its own on purpose, move them into a wrapper")
    for name, value in unconfirmed.items():
        found = f"It trains with {_SYMBOLS.get(name, 'a reward ' + name)} = {number(value)}"
        if name in variables.given:
            given = number(variables.given[name])
            ledger.report.differences.append(f"{found}, and not with the {given} given.")
        elif name in ("gamma", "lam"):
            own = " or ".join(map(number, variables.stated(name)))
            reason = f"its variable for that holds {own}" if own else "it holds no such number"
            ledger.doubt(f"{found}, but {reason}.", f"pass --{name} with the value that you intend")
        else:
            ledger.doubt(f"{found}, which is none of its own numbers.")


def _require_ends(ledger: Ledger) -> None:
    steps, seen = ledger.steps, ledger.compared
    lessons = [*ledger.critics.values(), ledger.weights][0]
    terminal, limits = steps.terminated & ~steps.truncated, steps.truncated & ~steps.terminated
    first = steps.first
    # An episode's first row is about as likely to be sampled as its last.
    begun = seen[np.maximum.accumulate(np.where(first, np.arange(len(seen)), 0))]
    begun &= steps.round_of < len(steps.heads)
    # A time limit shows its bootstrap only if the final state is not one that a fault would use.
    restart = np.roll(np.where(steps.filler, steps.successors, steps.states), -1)
    shows = terminal | ((steps.successors != steps.states) & (steps.successors != restart))
    lost = "n-step-tail-not-flushed" if ledger.laws[0].n > 1 else "steps-never-sampled"
    ignores_limits = "steps past a time limit" in ledger.facts
    for kind, text in ((terminal, "terminations"), (limits, "time limits")):
        count, missed = (seen & kind & shows).sum(), np.flatnonzero(kind & begun)
        if not (seen & kind).any() and len(missed) >= _FEWEST_MISSED:
            name = "truncation-drops-step" if kind is limits and (seen & terminal).any() else lost
            row = f"{steps.place(missed[0])}\n  is never trained on, nor is any other like it"
            ledger.fault(name, lessons, row)
        elif kind is limits and ignores_limits and kind.sum() <= len(steps.starts):
            ledger.report.not_covered.append("time limits, since the script plays on past them")
        elif count < _FEWEST_ENDS:
            ledger.wait(f"Only {count} {text} were among the rows trained on.")
    if not (seen & first).any() and (seen & steps.ended).sum() >= _FEWEST_MISSED:
        ledger.fault(
            "steps-never-sampled", lessons, "an episode's first step\n  is never trained on"
        )
    elif not (seen & first).any():
        ledger.wait("No episode's first step was among the rows trained on.")
    if "steps past a termination" in ledger.facts:
        ledger.needs_more = False
        remedy = "reset the environment when `terminated` is set"
        ledger.doubt("The script plays on after an episode has terminated.", remedy)
    if not (seen & steps.terminated & steps.truncated).any():
        ledger.wants_more = bool((seen & limits).any())
        ledger.report.not_covered.append("a step that is both terminated and truncated")


def _require_real_limit(ledger: Ledger) -> None:
    """A script may rely on what its own environment can do, where the planted ends did more."""
    steps, report, limit = ledger.steps, ledger.report, ledger.steps.task.limit
    real = steps.truncated & ~steps.terminated & ~steps.early
    if limit and not (ledger.compared & real).any():
        can_come = limit <= LONGEST_LIMIT and "steps past a time limit" not in ledger.facts
        ledger.wants_more |= bool(
            can_come and ledger.is_understood and steps.truncated[ledger.compared].any()
        )
        if ledger.is_understood:
            report.not_covered.append(f"an episode as long as the time limit of {limit:,}")
        if _AS_TERMINATION in report.faults and ledger.variables.knows_limit(limit):
            report.faults.remove(_AS_TERMINATION)
            ledger.wait(
                "It treats an early time limit as the end of the task, but it may count steps to "
                f"tell the real one, at {limit:,}, and no such step was trained on."
            )
            ledger.needs_more = can_come
    planted = "were planted. If the environment has none, this does no harm."
    if "terminal-bootstrap" in report.faults and "terminates" not in ledger.facts:
        report.hints.append(f"The terminations {planted}")
    if _AS_TERMINATION in report.faults and not limit:
        report.hints.append(f"The time limits {planted}")
