"""What was recorded, and what has been concluded from it so far."""

from collections import defaultdict
from typing import Any

import numpy as np

from tdref.oracle.diagnose.report import Doubt, number, told_apart
from tdref.oracle.scripts.accounts import Account
from tdref.oracle.scripts.comparison import RIGHT, Trained
from tdref.oracle.scripts.gradients import Lesson, Updates
from tdref.oracle.scripts.history import History, Steps
from tdref.oracle.scripts.laws import Law
from tdref.oracle.scripts.networks import Head, Networks
from tdref.oracle.scripts.report import Watch
from tdref.oracle.scripts.variables import Variables

ELSEWHERE = (
    "test the function that makes the targets with `tdref check FILE:FUNCTION`,\n"
    "or save one rollout and run `tdref audit` on it"
)
LONGER = "let the script train for longer, or raise --timeout"


class Ledger:
    def __init__(
        self,
        report: Watch,
        history: History,
        networks: Networks,
        gradients: Updates,
        variables: Variables,
    ) -> None:
        self.report, self.gradients, self.variables = report, gradients, variables
        renamed, self.strangers = networks.follower.names()
        self.steps, self.facts = Steps(history, renamed), history.facts
        self.heads = [head for head in networks.heads if not head.hidden]
        self.critics: dict[Head, list[Lesson]] = defaultdict(list)
        for lesson in gradients.lessons:
            if lesson.kind in ("targets", "spread"):
                self.critics[lesson.head].append(lesson)
        self.weights = [lesson for lesson in gradients.lessons if lesson.kind == "weights"]
        # Rows are blamed for being out of place only if their states were followed exactly.
        self.is_followed_exactly = not (networks.follower.tangled or renamed)

        self.laws: list[Law] = []
        self.targets = np.full(len(self.steps.states), np.nan)  # The critic's, for each step.
        self.links: dict[tuple[int, bytes], np.ndarray] = {}  # The steps in each of its batches.
        self.compared = np.zeros(len(self.targets), bool)
        self.is_understood = True
        self.needs_more = False  # Only more of the run can make it a pass.
        self.wants_more = False  # More of the run might show a rare kind of end.

    def fault(self, name: str, lessons: list[Lesson], row: str | None = None) -> None:
        report = self.report
        if name not in (*report.faults, *report.declared):
            report.line = report.line if report.faults else lessons[0].line
            report.faults.append(name)
            report.rows += [row] if row else []

    def fault_that_hides(self, name: str, lessons: list[Lesson], row: str | None = None) -> None:
        """After this fault there is no target left to compare."""
        self.is_understood = False
        self.fault(name, lessons, row)
        if name in self.report.declared:
            self.doubt(f"With {name}, the gradient does not show a target.")

    def doubt(self, reason: str, remedy: str = ELSEWHERE) -> None:
        if (reason, remedy) not in self.report.doubts:
            self.report.doubts.append(Doubt(reason, remedy))

    def give_up(self, reason: str) -> None:
        self.is_understood = False
        self.doubt(reason)

    def lost_track(self, count: int, total: int, lessons: list[Lesson]) -> None:
        self.give_up(
            f"{count:,} of the {total:,} rows in the loss at {lessons[0].line} could not be traced "
            "to a step. The script may change its observations outside the environment's wrappers."
        )

    def wait(self, reason: str) -> None:
        self.needs_more = True
        self.doubt(reason, f"{LONGER}; if that does not help,\n{ELSEWHERE}")

    def note(self, note: str) -> None:
        self.report.notes += [note] * (note not in self.report.notes)

    def rows(self, lessons: list[Lesson], numbers: list[np.ndarray]) -> Trained:
        sizes = [len(lesson.keys) for lesson in lessons]
        states = self.steps.index(np.concatenate([lesson.keys for lesson in lessons]))
        rounds = np.repeat([lesson.round for lesson in lessons], sizes)
        # One row cannot fix a scale, so updates that small share theirs.
        updates = np.repeat(range(len(sizes)) if max(sizes) > 3 else sizes, sizes)
        steps = self.steps.step_of(states, rounds)
        return Trained(states, np.concatenate(numbers), rounds, updates, steps, 0.0 * states)

    def fillers(self, at: np.ndarray, lessons: list[Lesson], moves: Any = True) -> np.ndarray:
        """Which of these steps are fillers. It is a fault if such a row `moves` the network."""
        is_filler = self.steps.filler[at] & (at >= 0)
        if (is_filler & moves).any():
            place = self.steps.place(at[is_filler & moves][0])
            row = f"{place}\n  goes from an episode's final observation to the next one's first"
            self.fault("autoreset-filler-row", lessons, row)
        return is_filler

    def check_actions(self, lessons: list[Lesson], at: np.ndarray) -> None:
        """The action that is trained on must be the one played, though it may be scaled."""
        if any(lesson.actions is None for lesson in lessons):
            return
        known = (at >= 0) & ~self.steps.filler[at]
        fed = np.concatenate([lesson.actions[:, 0] for lesson in lessons])[known]
        played, count = self.steps.actions[at[known]], len(np.unique(at[known]))
        if count < 30 or not played.size or not np.ptp(played, axis=0).any():
            return
        with np.errstate(all="ignore"):
            agreement = np.nan_to_num(np.corrcoef(fed, played.T)[0, 1:]).max()
        pairs = np.unique(np.c_[fed, played[:, 0]], axis=0)
        if len(pairs) == len(np.unique(fed)) < count / 2:  # An index into a table of actions.
            return
        # Scaling, clipping and squashing keep the order. Noise that is added later does not.
        sure = np.bincount(self.steps.states)[self.steps.states[at[known]]] == 1
        orders = (each[np.lexsort([each, fed[sure]])] for each in played[sure].T)
        is_ordered = any((np.diff(each) >= -1e-3 * np.ptp(played)).all() for each in orders)
        if is_ordered and agreement > 0.8:
            return
        # A script may mix the dimensions of an action on purpose.
        is_certain = agreement < 0.5 or (played.shape[1] == 1 and not is_ordered)
        if is_certain and self.is_followed_exactly:
            row = f"have a correlation of {agreement:.2f}, and not the same order"
            row = f"the actions trained on and those played\n  {row}"
            self.fault("actions-misaligned", lessons, row)
        else:
            self.doubt(f"The actions in the loss at {lessons[0].line} are not all those played.")

    def accept(self, role: str, account: Account, lessons: list[Lesson]) -> None:
        """Put an account's formula and faults in the report."""
        report, law, comparison = self.report, account.law, account.comparison
        found, wrong = account.found, comparison.wrong(account.hypothesis)
        if comparison.luck(account.hypothesis) > 0.2:
            self.give_up("The observations repeat so often that a wrong target would match too.")
            return
        if "wrong-successor" in account.hypothesis.names and not self.is_followed_exactly:
            self.lost_track(len(wrong), len(wrong), lessons)
            return
        self.compared[comparison.nearest(account.hypothesis)[0][~wrong]] = True
        if not self.laws:
            report.reference, report.gamma = law.reference, law.gamma
            report.n = law.n if law.lam is None else None
        if law.lam is not None and report.lam in (None, 1):
            report.lam = law.lam
        self.laws.append(law)
        report.targets += [f"{role}{law}"] * (f"{role}{law}" not in report.targets)
        if law.counts_steps:
            self.note("It counts steps to tell the time limit. An earlier one would end the task.")
        for name in found.names:
            self.fault(name, lessons, self._example(account, name))
        hypotheses = [hypothesis.names for hypothesis in found.hypotheses]
        if not found.names and not any({*names} <= {*report.declared} for names in hypotheses):
            either = " or ".join(dict.fromkeys(" and ".join(names) for names in hypotheses))
            report.differences.append(f"The rows show {either}, and cannot tell which.")
            report.rows += filter(None, [self._example(account, hypotheses[0][0])])

    def _example(self, account: Account, fault: str) -> str | None:
        """A real row that this fault changes: one at an episode's end, if there is any."""
        steps, comparison, hypothesis = self.steps, account.comparison, account.hypothesis
        others = [
            c for name, c in zip(hypothesis.names, hypothesis.changes, strict=True) if name != fault
        ]
        at, got = comparison.nearest(hypothesis)
        change = abs(got - comparison.at(RIGHT._replace(changes=tuple(others)), hypothesis))
        shown = (change > 1e-4) & ~comparison.wrong(hypothesis)
        if not shown.any():
            return None
        i = np.lexsort([change, steps.terminated[at] != steps.truncated[at], shown])[-1]
        if account.law.bootstrap.gradient:
            return f"{steps.place(at[i])}\n  is trained towards the wrong distribution"
        expected, actual = told_apart(comparison.at(RIGHT, hypothesis)[i], got[i])
        title = f"{steps.place(at[i])}, with a planted reward of {number(steps.rewards[at[i]])}"
        return f"{title}\n  expected    {expected}\n  trained on  {actual}"
