"""Finds which of a subject's outputs is which. What its own code calls one is never overruled."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.subject import entry_point
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis

_WORDS = {
    "advantages": "adv|advs|advantages?|advants|gaes?|deltas?|errors?",
    "returns": "rets?|returns?|targets?|vs",
}
_VALUES = "v|vals?|values?|vpreds?|baselines?"


class Fit(NamedTuple):
    """How well a reading suits a subject."""

    answered: int  # On how many cases it ran.
    distance: tuple[float, float]  # The share of entries that are off, and by how much.
    context: CheckContext


def read_any_outputs(context: CheckContext, case: Case) -> Trial:
    """One call, read as one output or as several. Their names are not yet the right ones."""
    kinds = _kinds(context)
    for count in range(1, len(kinds) + 1):
        trial = replace(context, returns=kinds[:count]).attempt(case)
        if not trial.problem or trial.problem.kind != "shape":
            return trial
    if trial.problem and (found := re.search(r"a tuple of (\d+)", trial.problem.detail)):
        _refuse_if(len(kinds) < int(found[1]) != case.shape[0], context)
    return trial if len(kinds) == 1 else context.attempt(case)


def _refuse_if(is_unclear: bool, context: CheckContext) -> None:
    """Leaving an output out could hide a fault, and comparing it could invent one."""
    if is_unclear and context.returns == context.reference.outputs:
        raise TypeError(
            f"{context.subject.name} has outputs that tdref cannot name. List them in order, "
            f'with None for one to ignore, as in returns=("{context.returns[0]}", None).'
        )


def best_fit(context: CheckContext, trials: list[Trial], rename: bool) -> Fit:
    """How near the outputs are to the reference's, under the names that suit them best."""
    count = len(trials[0].outputs)
    trials = [trial for trial in trials if len(trial.outputs) == count]
    got = [_entries(context, t, list(t.outputs.values())) for t in trials]
    expected = [context.predict(trial, Hypothesis()) for trial in trials]

    def distance(names: tuple[str, ...]) -> tuple[float, float]:
        gaps = []
        for trial, parts, outputs in zip(trials, got, expected, strict=True):
            rights = _entries(context, trial, [outputs[context.source_of(n)] for n in names])
            for name, part, right in zip(names, parts, rights, strict=True):
                right = (right - right.mean()) / right.std() if name == NORMALIZED else right
                gaps.append(np.abs(part - right) / (np.abs(right).mean() or 1))
        every = np.nan_to_num(np.concatenate(gaps), nan=1).clip(max=10)
        return float((every > 256 * context.epsilon).mean()), float(every.mean())

    if not rename:
        return Fit(len(trials), distance(tuple(trials[0].outputs)), context)
    normalized = [all(_is_normalized(parts[k]) for parts in got) for k in range(count)]

    def rank(names: tuple[str, ...]) -> Any:
        """A lone output is taken for another only if most of its entries then agree exactly."""
        return distance(names) if count > 1 else min(distance(names)[0], 0.5)

    names = min(
        _namings(context, normalized, trials[0].labels),
        key=rank,
    )
    return Fit(len(trials), distance(names), replace(context, returns=names))


def _kinds(context: CheckContext) -> tuple[str, ...]:
    """The outputs that a subject may have, the reference's own first."""
    reference = context.reference
    others = [name for name in _WORDS if name in reference.derived]
    return tuple(dict.fromkeys([*reference.outputs, *others]))


def _entries(context: CheckContext, trial: Trial, outputs: list[np.ndarray]) -> list[np.ndarray]:
    counted = context.reference.compared(trial.case)
    return [output.ravel() if counted is None else output[counted].ravel() for output in outputs]


def _is_normalized(entries: np.ndarray) -> bool:
    return entries.size < 2 or bool(abs(entries.mean()) < 0.02 and 0.7 < entries.std() < 1.02)


def _namings(
    context: CheckContext, normalized: list[bool], fields: tuple[str, ...]
) -> Iterator[tuple[str, ...]]:
    """Each way to name the outputs that the subject's code allows."""
    kinds, count = _kinds(context), len(normalized)
    labels = _labels(context.subject.function, count)
    if len(fields) == count and any(map(_label, fields)):
        labels = [*map(_label, fields)]
    allowed = [
        naming
        for naming in permutations(kinds, count)
        if all(label <= {name} for label, name in zip(labels, naming, strict=True))
    ]
    _refuse_if(count > 1 and not allowed, context)
    can_normalize = NORMALIZED in context.reference.derived
    for naming in allowed or [kinds[:count]]:
        yield tuple(
            NORMALIZED
            if can_normalize and is_so and name == context.source_of(NORMALIZED)
            else name
            for name, is_so in zip(naming, normalized, strict=True)
        )


def _labels(function: Any, count: int) -> list[set[str]]:
    """What the code calls each output, in its `return` statements and in its own name."""
    while isinstance(function, functools.partial):
        function = function.func
    labels: list[set[str]] = [set() for _ in range(count)]
    name, is_explicit = getattr(function, "__name__", ""), False
    try:
        results = list(
            _results(ast.parse(textwrap.dedent(inspect.getsource(entry_point(function)))))
        )
    except (OSError, TypeError, SyntaxError):
        results, is_explicit = [], True
    results = [] if name == "<lambda>" else results  # Its source is the statement around it.
    for result in results:
        parts = result.elts if isinstance(result, ast.Tuple) else [result]
        for label, part in zip(labels, parts, strict=True) if len(parts) == count else ():
            text = re.sub(r"gae(?=\w*\()", "", ast.unparse(part))  # A call may give either.
            # `advantages + values` is neither word's meaning, but is no accident either.
            converts = isinstance(part, ast.BinOp) and _has_word(text, _VALUES)
            label |= set() if converts else _label(text)
            is_explicit |= converts or bool(label)
    if count == 1:
        # `compute_gae` often returns `returns`. Unless it says so, it means advantages.
        labels[0] |= _label(re.sub("gae", "", name, flags=re.I) if is_explicit else name)
    return labels


def _results(tree: ast.AST, depth: int = 0) -> Iterator[ast.expr]:
    """What the outermost function returns."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Return) and node.value:
            yield node.value
        elif not (isinstance(node, ast.FunctionDef) and depth):
            yield from _results(node, depth + 1)


def _label(text: str) -> set[str]:
    kinds = {kind for kind, words in _WORDS.items() if _has_word(text, words)}
    return kinds if len(kinds) == 1 else set()


def _has_word(text: str, words: str) -> bool:
    return any(re.fullmatch(words, word.lower()) for word in re.findall("[A-Z]*[a-z]*", text))
