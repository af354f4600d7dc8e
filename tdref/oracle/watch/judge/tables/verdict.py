"""Judges every table that a script trained.

A script also keeps containers that only look like tables, such as traces, sums of returns or a
policy. So a container that no method explains is a doubt only if no other one is explained in the
same episodes.
"""

from itertools import combinations
from typing import NamedTuple

from tdref.oracle.diagnose.doubt import Doubt
from tdref.oracle.diagnose.report import number
from tdref.oracle.watch.advice import USE_CHECK_OR_AUDIT
from tdref.oracle.watch.judge.hyperparameters import Hyperparameters, nearly_equal
from tdref.oracle.watch.judge.tables.findings import TableFindings, describe_difference
from tdref.oracle.watch.judge.tables.fitting import PlainUpdates, bootstraps_of, candidate_methods
from tdref.oracle.watch.judge.tables.layouts import layouts_of
from tdref.oracle.watch.judge.tables.replay import TableComparison, compare
from tdref.oracle.watch.judge.tables.report import TableWatch
from tdref.oracle.watch.judge.tables.training_run import TrainingRun
from tdref.oracle.watch.options import WatchOptions
from tdref.oracle.watch.report import Watch
from tdref.oracle.watch.several_agents import combine
from tdref.oracle.watch.table_trace import RecordedTable, TableTrace

_USE_CHECK = (
    "Put the update into a function, and test it with `tdref check FILE:FUNCTION`.\n"
    "If the script shapes its rewards, do that in the environment."
)
_SMALLEST_END_REWARD = 0.5  # Smaller numbers of the script's are rates.


class _Attempt(NamedTuple):
    """How far one container, or a pair of them, could be explained."""

    sources: tuple[RecordedTable, ...]
    run: TrainingRun | None = None  # None if its changes do not follow the steps.
    comparison: TableComparison | None = None  # None if no method fits inside episodes.

    @property
    def episodes(self) -> set[int]:
        return {episode for source in self.sources for episode in source.changes}

    @property
    def is_explained(self) -> bool:
        return self.comparison is not None and self.comparison.explains_everything

    @property
    def progress(self) -> tuple[bool, bool]:
        return self.comparison is not None, self.run is not None


def judge_tables(trace: TableTrace, options: WatchOptions) -> Watch:
    if trace.has_parallel_episodes or not trace.tables:
        report = options.empty_report()
        report.doubts.append(_why_nothing_was_followed(trace))
        return report

    pairs = [pair for pair in combinations(trace.tables, 2) if _take_turns(*pair)]
    attempts = [_explain(pair, trace, options) for pair in pairs]
    paired = {source for each in attempts if each.is_explained for source in each.sources}
    attempts += [_explain((each,), trace, options) for each in trace.tables if each not in paired]

    chosen = [each for each in attempts if each.is_explained]
    for attempt in sorted(attempts, key=lambda each: each.progress, reverse=True):
        covered = set().union(*(each.episodes for each in chosen))
        if len(attempt.episodes - covered) > len(attempt.episodes) / 2:
            chosen.append(attempt)
    chosen.sort(key=lambda each: min(each.episodes))

    reports = [_report_on(attempt, trace, options) for attempt in chosen]
    judged = {source for attempt in chosen for source in attempt.sources}
    if others := sorted({f"`{table.name}`" for table in trace.tables if table not in judged}):
        reports[-1].not_covered.append(f"what the script keeps in {', '.join(others)}")
    if trace.stopped_at:
        reports[-1].not_covered.append(
            f"any other agent that is trained after the loop at {trace.stopped_at}"
        )
    if trace.crash:
        reports[-1].not_covered.append(
            f"what follows {trace.crash.location}, where the script crashed after tdref had cut "
            f"its training short ({trace.crash.message})"
        )
    return combine(reports)


def _take_turns(first: RecordedTable, second: RecordedTable) -> bool:
    """Whether they are trained in the same episodes, but never on the same step."""
    shared = first.changes.keys() & second.changes.keys()
    return bool(shared) and all(
        first.changes[episode].keys().isdisjoint(second.changes[episode]) for episode in shared
    )


def _explain(
    sources: tuple[RecordedTable, ...], trace: TableTrace, options: WatchOptions
) -> _Attempt:
    known = Hyperparameters(sources[0].numbers, options.gamma, options.lam)
    held = [abs(x) for x in known.all_numbers() if abs(x) >= _SMALLEST_END_REWARD]
    end_rewards = sorted({sign * x for x in held for sign in (1, -1)})
    best = _Attempt(sources)
    for table in layouts_of(*sources):
        run = TrainingRun(table, trace.episodes)
        if not run.is_located:
            continue
        if best.run is None:
            best = _Attempt(sources, run)
        for method in candidate_methods(run, known):
            comparison = compare(run, method)
            if comparison.unexplained:
                continue
            if not comparison.explains_everything and end_rewards:
                comparison = compare(run, method, end_rewards)
            if comparison.explains_everything:
                return _Attempt(sources, run, comparison)
            if best.comparison is None and method.n is not None:
                best = _Attempt(sources, run, comparison)
    return best


def _report_on(attempt: _Attempt, trace: TableTrace, options: WatchOptions) -> TableWatch:
    report = TableWatch(subject=options.subject, reference="", declared=list(options.declared))
    report.line = trace.episodes[min(attempt.episodes)].line
    known = Hyperparameters(attempt.sources[0].numbers, options.gamma, options.lam)
    run, comparison = attempt.run, attempt.comparison
    if run is None:
        reason = (
            f"The entries of `{attempt.sources[0].name}` that change are not those of the states "
            "and actions that were just visited. tdref cannot follow planning, replay, function "
            "approximation, or Monte Carlo updates of states that the script derives from the "
            "observations. If the script uses none of these, check the indices of its update."
        )
        report.doubts.append(Doubt(reason, _USE_CHECK))
    elif comparison is None:
        report.doubts.append(Doubt(_why_no_method_fits(run), _USE_CHECK))
    else:
        TableFindings(report, run, comparison, known).add_to_report()
        _add_unexplained_ends(report, run, comparison)
    if run and report.verdict == "inconclusive":
        _add_wrong_weights(report, run, known)
    return report


def _add_unexplained_ends(
    report: TableWatch, run: TrainingRun, comparison: TableComparison
) -> None:
    if comparison.explains_everything:
        return
    ends = [end for end, handlings in comparison.handlings.items() if not handlings]
    example = comparison.examples[ends[0]] if ends else next(iter(comparison.examples.values()))
    lines = describe_difference(run, example).split("\n")
    reason = (
        "The updates inside episodes fit that method, but tdref cannot explain those at an "
        f"episode's end, such as {'; '.join(' '.join(line.split()) for line in lines)}."
    )
    report.doubts.append(Doubt(reason, _USE_CHECK))


def _add_wrong_weights(report: TableWatch, run: TrainingRun, known: Hyperparameters) -> None:
    """An update may have the right target, but subtract the old value never, or twice."""
    if run.lag != 0 or run.changes_several_entries:
        return
    plain = PlainUpdates(run, n=1, first_visits_only=False, uses_own_state=False)
    for bootstrap in bootstraps_of(run):
        weights = None if bootstrap.fault else plain.regression(bootstrap)
        if not (weights and weights.reward):
            continue
        gamma = nearly_equal(weights.next_value / weights.reward, known.stated("gamma"))
        if gamma and nearly_equal(-weights.own_value / weights.reward, [1.0]) is None:
            report.reference, report.doubts, report.targets = bootstrap.reference, [], []
            report.differences.append(
                f"Each update adds {number(weights.reward)}·y to an entry Q, where "
                f"y = r + γ·{bootstrap.text}. It must then subtract {number(weights.reward)}·Q, "
                f"but it subtracts {number(round(-weights.own_value, 6))}·Q. So Q does not settle "
                "at its target. Write the update as Q += α·(y − Q)."
            )
            return


def _why_no_method_fits(run: TrainingRun) -> str:
    reason = f"No method that tdref knows explains how {run.table.name} changes."
    if run.changes_several_entries:
        return f"{reason} Several entries change after one step, but not as they do with traces."
    return (
        f"{reason} That may be a bug. It also happens if the script shapes its rewards, limits the "
        "next actions, or weights its updates by importance ratios."
    )


def _why_nothing_was_followed(trace: TableTrace) -> Doubt:
    if trace.has_parallel_episodes:
        return Doubt(
            "The script steps several environments side by side, and trains no torch or JAX "
            "network. tdref follows a table through one episode at a time.",
            f"Use one environment while you watch.\n{USE_CHECK_OR_AUDIT}",
        )
    if trace.other_library:
        return Doubt(
            f"The script imports {trace.other_library}. tdref follows tables, and networks in "
            f"torch or JAX, and it saw none of those in {trace.steps_taken:,} steps.",
            USE_CHECK_OR_AUDIT,
        )
    return Doubt(
        f"The script took {trace.steps_taken:,} steps, and tdref saw it train neither a table nor "
        "a network in torch or JAX. A table is an array, list, dictionary or data frame of floats, "
        "of which a few entries change at a time.",
        f"Pass the arguments that start training, after the script's name.\n{USE_CHECK_OR_AUDIT}",
    )
