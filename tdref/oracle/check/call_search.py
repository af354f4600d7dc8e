"""Finds out how the function under test (the subject) wants to be called, by trying.

The open questions are the array library, the layout (such as [time, batch]), the shapes of some
inputs, whether it takes one transition at a time, and the order of the outputs. The search tries
the answers from the simplest on, each on a few generated inputs (probe cases), and takes the first
with which the subject runs. A view is the input that a parameter receives, such as "dones".

A wrong result is no reason to try the next answer, because code that is wrong on arrays can be
right on lists. Results decide only between answers that no crash can tell apart, such as
[time, batch] and [batch, time].
"""

import math
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import combinations, islice, product, takewhile

from tdref.oracle.case import Case
from tdref.oracle.check.context import CheckContext
from tdref.oracle.check.fields import last_name
from tdref.oracle.check.output_names import CallScore, run_with_unknown_outputs, score_outputs
from tdref.oracle.check.subject import Subject
from tdref.oracle.check.transition_loop import TransitionLoop
from tdref.oracle.check.trial import Problem, subject_frames
from tdref.oracle.families.drawing.outlines import ALL_ENDS
from tdref.oracle.families.drawing.scope import ANY_END_VIEWS
from tdref.oracle.form import LIBRARIES

# T is time and B is batch. Code that runs with one layout of a group also runs with the other.
_LAYOUT_GROUPS = (("T",), ("TB", "BT"), ("TB1", "BT1"), ("T1",))
_PROBE_COUNT = 3
_LEAST_PROBE_STEPS = 4  # On shorter cases, a wrong shape often fits by broadcasting.
# These inputs describe a whole rollout, so a function that takes one is not for one transition.
_WHOLE_ROLLOUT_VIEWS = (
    "case",
    "last_value",
    "last_done",
    "values_with_last",
    "last_q_values",
    "last_max_q",
)


def find_way_to_call(initial: CheckContext, open_options: Collection[str]) -> CheckContext | None:
    """A better way to call a subject that failed when called as in `initial`, if there is one.

    `open_options` holds those of "layout", "array", "returns" and "per_transition" that the user
    did not set.
    """
    subject = initial.subject.with_views(initial.subject.optional_views)
    search = CallSearch(initial.with_subject(subject), open_options)
    score = search.first_that_runs()
    found = score.context if score else search.furthest_before_crash()
    if found is None:
        return None
    has_same_options = chosen_options(found, initial) == chosen_options(initial, initial)
    return None if has_same_options and found.subject.loop == initial.subject.loop else found


def chosen_options(found: CheckContext, initial: CheckContext) -> dict[str, object]:
    """What tdref chose for itself in `found`, as keyword arguments of `tdref.check`."""
    options: dict[str, object] = {}
    names = {
        parameter: view
        for parameter, view in found.subject.views.items()
        if last_name(parameter) != view and parameter not in found.subject.named_by_user
    }
    if names:
        options["names"] = names
    if found.scope.form.layout != initial.scope.form.layout:
        options["layout"] = found.scope.form.layout
    if found.scope.form.array != initial.scope.form.array:
        options["array"] = found.scope.form.array
    if found.subject.loop and not initial.subject.loop:
        options["per_transition"] = True
    if found.returns != initial.returns:
        options["returns"] = found.returns if len(found.returns) > 1 else found.returns[0]
    return options


def with_optional_parameters(context: CheckContext) -> CheckContext:
    """Also fill the optional parameters with known names, if that tests more and does not crash."""
    sees_all_ends = context.generator.end_kinds() == ALL_ENDS
    views = {
        parameter: view
        for parameter, view in context.subject.optional_views.items()
        if view not in context.scope.fixed and not (view in ANY_END_VIEWS and sees_all_ends)
    }
    if not views:
        return context
    wider = context.with_subject(context.subject.with_views(views))
    always_crashes = all(wider.run_case(case).crashed for case in probe_cases(wider))
    return context if always_crashes else wider


def transition_loops(context: CheckContext) -> list[TransitionLoop]:
    """The ways to call the subject once for each transition. None, if that makes no sense."""
    reference, scope = context.reference, context.scope
    if not scope.asked.isdisjoint(_WHOLE_ROLLOUT_VIEWS):
        return []
    first_parameter = next(iter(reference.parameters))
    both = (False, True)
    if reference.is_tabular:
        return [TransitionLoop(first_parameter, *choices) for choices in product(both, both)]
    if reference.has_output_per_step and not context.generator.reads_following_steps():
        return [TransitionLoop(None, python_numbers) for python_numbers in both]
    return []


def may_take_one_transition(context: CheckContext) -> bool:
    """Whether its names are in the singular. One that takes `rewards` must work on arrays."""
    subject = context.subject
    name = subject.parameter_for("rewards") or subject.parameter_for("transitions")
    return name is not None and not name.endswith("s")


def probe_cases(context: CheckContext) -> list[Case]:
    """A few cases whose axes differ in size, so that no wrong shape fits by broadcasting."""
    least_steps = min(_LEAST_PROBE_STEPS, context.scope.max_steps or _LEAST_PROBE_STEPS)
    is_batched = "B" in context.scope.form.layout

    def is_suitable(case: Case) -> bool:
        steps, columns = case.shape
        return steps >= least_steps and not (is_batched and columns in (1, steps))

    return list(islice(filter(is_suitable, context.cases()), _PROBE_COUNT))


def libraries_to_try(context: CheckContext) -> list[str]:
    """The context's array library, and the later ones that the subject may be written for."""
    form = context.scope.form
    libraries = [form.array]
    for library in LIBRARIES[LIBRARIES.index(form.array) + 1 :]:
        is_imported = library == "list" or library in sys.modules  # Else the subject has no need.
        needs_setup = (library, form.dtype) == ("jax", "float64")
        if is_imported and not needs_setup:
            libraries.append(library)
    return libraries


class CallSearch:
    """Tries ways to call a subject. `failures` collects those that did not run, with the reason."""

    def __init__(self, initial: CheckContext, open_options: Collection[str]) -> None:
        self.initial = initial
        self.open_options = open_options
        self.failures: list[tuple[CheckContext, Problem]] = []
        self._probe_cache: dict[tuple[frozenset[str], bool], list[Case]] = {}

    def first_that_runs(self) -> CallScore | None:
        """The simplest way to call that runs on every probe case, or else the first on some."""
        runs_on_some = None
        for group in self._candidate_groups():
            scores = [score for score in map(self._score, group) if score]
            if not scores:
                continue
            best = min(scores, key=lambda score: (-score.cases_answered, score.distance))
            if best.cases_answered == len(self._probes(best.context)):
                return best
            runs_on_some = runs_on_some or best
        return runs_on_some

    def call_until_it_runs(self) -> None:
        """Let the subject run to its end, if any way to call it does. Its results are ignored."""
        for group in self._candidate_groups():
            for context in group:
                if not any(context.run_case(case).crashed for case in self._probes(context)):
                    return

    def furthest_before_crash(self) -> CheckContext | None:
        """For a subject that never runs: the way to call it that best shows its own error."""
        subject = self.initial.subject
        candidates = [context for context, _ in self.failures if context.subject == subject]
        return max(candidates, key=self._progress_before_crash, default=None)

    def _progress_before_crash(self, context: CheckContext) -> list[float]:
        """The line numbers in the traceback, as a key that is greater for a later crash."""
        case = self._probes(context)[0]
        try:
            context.subject.call(context.subject.arguments(case), case)
        except (Exception, SystemExit) as error:
            frames = subject_frames(error)
            in_own_file = takewhile(lambda frame: frame.filename == frames[0].filename, frames)
            # On the same line, these two errors usually mean only that the library is wrong.
            tie_break = -1 if isinstance(error, AttributeError | TypeError) else 0
            return [*(frame.lineno or 0 for frame in in_own_file), tie_break]
        return [math.inf]

    def _candidate_groups(self) -> Iterator[list[CheckContext]]:
        """Ways to call, simplest first. Within one group, only the results can decide."""
        initial = self.initial
        if initial.subject.loop:
            yield from self._groups_for_one_transition()
            return
        may_loop = "per_transition" in self.open_options and may_take_one_transition(initial)
        # `q[state, action] += ...` runs on arrays too, so for a table, a crash would not decide.
        if may_loop and initial.reference.is_tabular:
            yield from self._groups_for_one_transition()
        yield from self._groups_for_arrays()
        if may_loop and not initial.reference.is_tabular:
            yield from self._groups_for_one_transition()

    def _libraries(self) -> list[str]:
        libraries = libraries_to_try(self.initial)
        return libraries if "array" in self.open_options else libraries[:1]

    def _groups_for_one_transition(self) -> Iterator[list[CheckContext]]:
        if self.initial.scope.form.layout != "T":
            return
        for subject, library in product(_with_other_shapes(self.initial), self._libraries()):
            if library == "jax" and any(each.label == "IndexError" for _, each in self.failures):
                continue  # JAX would clamp that index, and so hide the bug.
            context = self.initial.with_subject(subject).with_form(array=library)
            for float_flags in (False, True):
                yield [
                    context.with_subject(replace(subject, loop=loop)).with_form(
                        float_flags=float_flags
                    )
                    for loop in transition_loops(context)
                ]

    def _groups_for_arrays(self) -> Iterator[list[CheckContext]]:
        initial, libraries = self.initial, self._libraries()
        for subject, layouts in product(_with_other_shapes(initial), self._layout_groups()):
            failures_before = len(self.failures)
            for library, float_flags in product(libraries, (False, True)):
                first_failures = self.failures[failures_before : failures_before + 2]
                if library != libraries[0] and any(
                    _would_hide_bug(library, problem, subject) for _, problem in first_failures
                ):
                    continue
                yield [
                    initial.with_subject(each).with_form(
                        layout=layout, array=library, float_flags=float_flags
                    )
                    for each, layout in product(_with_other_meanings(subject, initial), layouts)
                ]

    def _layout_groups(self) -> list[tuple[str, ...]]:
        layout = self.initial.scope.form.layout
        if "layout" not in self.open_options:
            return [(layout,)]
        allowed = self.initial.reference.layouts
        groups = [tuple(each for each in group if each in allowed) for group in _LAYOUT_GROUPS]
        return sorted(filter(None, groups), key=lambda group: layout not in group)

    def _score(self, context: CheckContext) -> CallScore | None:
        choose_names = "returns" in self.open_options
        run = run_with_unknown_outputs if choose_names else CheckContext.run_case
        trials = [run(context, case) for case in self._probes(context)]
        if problems := [trial.problem for trial in trials if trial.problem]:
            self.failures.append((context, problems[0]))
        answered = [trial for trial in trials if not trial.problem]
        return score_outputs(context, answered, choose_names) if answered else None

    def _probes(self, context: CheckContext) -> list[Case]:
        form = context.scope.form
        key = context.scope.asked, "B" in form.layout  # Nothing else changes the cases' numbers.
        if key not in self._probe_cache:
            self._probe_cache[key] = probe_cases(context)
        return [case.with_form(form) for case in self._probe_cache[key]]


def _would_hide_bug(library: str, problem: Problem, subject: Subject) -> bool:
    """Whether this library would run on past a crash that is not caused by the library."""
    if library == "jax":  # JAX clamps an index that is out of range.
        return problem.label == "IndexError"
    if library == "list" and "truth value" in problem.detail:
        # `if done` raises for an array, but any list that is not empty counts as true.
        flags = map(subject.parameter_for, ("terminated", "truncated", "dones", "continues"))
        conditions = re.findall(r"\b(?:if|not|or|and) (\w+)\b(?!\[)", problem.detail)
        return any(flag in conditions for flag in flags)
    return False


def _with_other_shapes(context: CheckContext) -> Iterator[Subject]:
    """The subject as it is, then with the same inputs in other shapes, fewest changes first."""
    subject, offered = context.subject, context.reference.offered_names
    changes = [
        (parameter, other)
        for parameter, view in subject.views.items()
        if parameter not in subject.named_by_user
        for other in _other_shapes_of(view, parameter, context)
        if other in offered and other not in context.scope.asked
    ]
    for count in range(len(changes) + 1):
        for chosen in combinations(changes, count):
            yield subject.with_views(dict(chosen))


def _other_shapes_of(view: str, parameter: str, context: CheckContext) -> list[str]:
    """Inputs with the same meaning as `view` and another shape, which `parameter` may expect."""
    match view:
        case "values" if "next_values" not in context.scope.asked:
            return ["values_with_last"]
        case "next_values":
            return ["last_value"]
        case "last_value" if "last_value" not in context.subject.views:
            return ["next_values"]
        case "observations" | "next_observations" if context.reference.is_loss:
            return [view.replace("observations", "states")]  # What the network takes.
        case "last_max_q":
            return ["last_q_values"]
        case "dones" if "episode_starts" in context.scope.asked:
            return ["last_done"]
        case "gamma" if last_name(parameter) == "discount":
            return ["discounts"]
        case "next_critics" if last_name(parameter) in ("next_critics", "next_qs"):
            return ["next_critics_first"]
        case "next_critics":  # A name in the singular may mean a single critic.
            return ["next_critics_first", "next_q1"]
        case "temperature":
            return ["temperature_array"]
        case "next_quantiles":
            return ["next_quantiles_first", "chosen_quantiles"]
        case "next_probs":
            return ["chosen_probs"]
    return []


def _with_other_meanings(subject: Subject, context: CheckContext) -> Iterator[Subject]:
    """The subject as it is, then with the other meanings that its parameters' names allow."""
    yield subject

    # Beside `value`, a `next_value` may hold one number for each timestep, not only the last.
    last_value = subject.parameter_for("last_value") or ""
    values = subject.parameter_for("values") or ""
    if (
        last_name(last_value) == f"next_{last_name(values)}"
        and not last_value.endswith("s")
        and last_value not in subject.named_by_user
        and "next_values" not in context.scope.asked
    ):
        yield subject.with_views({last_value: "next_values"})

    # Beside a mask of tokens, as in GRPO, `advantages` may hold one number for each sequence.
    advantages = subject.parameter_for("advantages")
    if advantages and advantages not in subject.named_by_user and subject.parameter_for("mask"):
        yield subject.with_views({advantages: "sequence_advantages"})

    # `dones[t]` may say that step t starts an episode: beside `next_done`, as in CleanRL, or as a
    # field of a batch beside `last_done`, as in recurrent PPO in JAX.
    dones, last_done = subject.parameter_for("dones"), subject.parameter_for("last_done")
    may_be_starts = dones and last_done and (last_name(last_done) == "next_done" or "." in dones)
    if dones and may_be_starts and dones not in subject.named_by_user:
        yield subject.with_views({dones: "episode_starts"})

    # With value decomposition, as in VDN, the action values have an axis for the agents.
    q_values = subject.parameter_for("q_values")
    can_be_split = "agent_q_values" in context.reference.offered_names
    if q_values and can_be_split and q_values not in subject.named_by_user:
        yield subject.with_views({q_values: "agent_q_values"})
