"""Works out which output of the function under test (the subject) is which.

A GAE function may return advantages, returns, normalised advantages, or two of them in either
order. Unless the user says which, tdref calls the subject on a few cases and takes the names under
which its outputs are closest to the reference's.

Numbers alone could hide a fault: code that computes returns by mistake, and calls them
`advantages`, would pass. So names that contradict the subject's source code are never considered.

A case is one generated input, and a trial is one call of the function on a case. The reference is
tdref's own function, such as `tdref.gae`.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.check.context import NORMALIZED, CheckContext
from tdref.oracle.check.subject import UserFunction, underlying_function
from tdref.oracle.check.trial import Trial
from tdref.oracle.diagnose.hypotheses import Hypothesis

# The words that source code uses for each kind of output, and for the critic's values.
_OUTPUT_WORDS = {
    "advantages": "adv|advs|advantages?|advants|gaes?|deltas?|errors?",
    "returns": "rets?|returns?|targets?|vs",
}
_VALUE_WORDS = "v|vals?|values?|vpreds?|baselines?"

# These only rank the possible names. The verdict uses a much stricter tolerance.
_AGREEING_EPSILONS = 256  # A relative error of up to this many epsilons counts as agreement.
_LARGEST_ERROR = 10  # Relative errors are capped, so that one overflow does not decide.
_MOST_WRONG_SHARE = 0.5  # A single output gets another name only if most entries then agree.

# An output counts as normalised if its mean is near 0 and its standard deviation is near 1. With
# Bessel's correction, two entries give a standard deviation of 0.707.
_LARGEST_NORMALIZED_MEAN = 0.02
_LOWEST_NORMALIZED_STD, _HIGHEST_NORMALIZED_STD = 0.7, 1.02


class OutputDistance(NamedTuple):
    """How far the subject's outputs are from the reference's. Smaller tuples are closer."""

    wrong_share: float
    mean_relative_error: float


class CallScore(NamedTuple):
    """How well the subject does when it is called, and its outputs are named, as in `context`."""

    cases_answered: int
    distance: OutputDistance
    context: CheckContext


def run_with_unknown_outputs(context: CheckContext, case: Case) -> Trial:
    """Call the subject, and accept any number of outputs. Their names are only placeholders."""
    possible = _possible_names(context)
    for count in range(1, len(possible) + 1):
        trial = replace(context, returns=possible[:count]).run_case(case)
        if not trial.problem or trial.problem.kind != "shape":
            return trial
    if trial.problem and (found := re.search(r"a tuple of (\d+)", trial.problem.detail)):
        length = int(found[1])
        has_one_for_each_step = length == case.shape[0]
        if length > len(possible) and not has_one_for_each_step and _has_default_names(context):
            _ask_for_names(context)
    return trial if len(possible) == 1 else context.run_case(case)


def score_outputs(context: CheckContext, trials: list[Trial], choose_names: bool) -> CallScore:
    """Score the trials' outputs: under the closest names if `choose_names`, or else as named."""
    names = tuple(trials[0].outputs)
    trials = [trial for trial in trials if len(trial.outputs) == len(names)]
    if not choose_names:
        return CallScore(len(trials), _distance(context, trials, names), context)

    distances = {each: _distance(context, trials, each) for each in _candidates(context, trials)}
    if len(names) > 1:
        names = min(distances, key=lambda each: distances[each])
    else:  # A tie goes to the first candidate, which is the reference's own output.
        names = min(distances, key=lambda each: min(distances[each].wrong_share, _MOST_WRONG_SHARE))
    return CallScore(len(trials), distances[names], replace(context, returns=names))


def _distance(context: CheckContext, trials: list[Trial], names: Iterable[str]) -> OutputDistance:
    errors = []
    for trial in trials:
        reference_outputs = context.predict(trial, Hypothesis())
        for name, output in zip(names, trial.outputs.values(), strict=True):
            got = _compared_entries(context, trial, output)
            reference_output = reference_outputs[context.reference_output_for(name)]
            expected = _compared_entries(context, trial, reference_output)
            if name == NORMALIZED:
                expected = (expected - expected.mean()) / expected.std()
            errors.append(np.abs(got - expected) / (np.abs(expected).mean() or 1))
    relative_errors = np.nan_to_num(np.concatenate(errors), nan=1).clip(max=_LARGEST_ERROR)
    wrong = relative_errors > _AGREEING_EPSILONS * context.epsilon
    return OutputDistance(float(wrong.mean()), float(relative_errors.mean()))


def _compared_entries(
    context: CheckContext, trial: Trial, output: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The output as a flat array, without entries that do not count, such as masked tokens."""
    compared = context.reference.compared(trial.case)
    return output.ravel() if compared is None else output[compared].ravel()


def _possible_names(context: CheckContext) -> tuple[str, ...]:
    """The outputs that a subject may have, with the reference's own outputs first."""
    reference = context.reference
    others = [name for name in _OUTPUT_WORDS if name in reference.derived]
    return tuple(dict.fromkeys([*reference.outputs, *others]))


def _candidates(context: CheckContext, trials: list[Trial]) -> Iterator[tuple[str, ...]]:
    """Each way to name the outputs that does not contradict the subject's code."""
    possible, count = _possible_names(context), len(trials[0].outputs)
    stated = [_names_in(field) for field in trials[0].field_names]
    if len(stated) != count or not any(stated):
        stated = _names_in_source(context.subject.function, count)
    allowed = [
        names
        for names in permutations(possible, count)
        if all(in_code <= {name} for in_code, name in zip(stated, names, strict=True))
    ]
    if count > 1 and not allowed and _has_default_names(context):
        _ask_for_names(context)

    for names in allowed or [possible[:count]]:
        yield tuple(
            NORMALIZED if _is_normalized(context, trials, position, name) else name
            for position, name in enumerate(names)
        )


def _is_normalized(context: CheckContext, trials: list[Trial], position: int, name: str) -> bool:
    """Whether the output at `position` may be normalised, and looks so in every trial."""
    if NORMALIZED not in context.reference.derived:
        return False
    if name != context.reference_output_for(NORMALIZED):
        return False
    for trial in trials:
        entries = _compared_entries(context, trial, list(trial.outputs.values())[position])
        if entries.size < 2:
            continue
        is_centred = abs(entries.mean()) < _LARGEST_NORMALIZED_MEAN
        if not (is_centred and _LOWEST_NORMALIZED_STD < entries.std() < _HIGHEST_NORMALIZED_STD):
            return False
    return True


def _has_default_names(context: CheckContext) -> bool:
    return context.returns == context.reference.outputs


def _ask_for_names(context: CheckContext) -> NoReturn:
    """Ignoring an unknown output could hide a fault, and comparing it could invent one."""
    raise TypeError(
        f"{context.subject.name} returns several outputs, and tdref cannot tell what each one is. "
        "List them in order with the `returns` option, with None for each one to ignore, as in "
        f'returns=("{context.returns[0]}", None).'
    )


def _names_in_source(function: UserFunction, count: int) -> list[set[str]]:
    """What the code calls each of its `count` outputs, in `return` statements and in its name."""
    function = underlying_function(function)
    function_name = getattr(function, "__name__", "")
    returned = _returned_expressions(function)

    names: list[set[str]] = [set() for _ in range(count)]
    adds_values = False
    for expression in returned or []:
        parts = expression.elts if isinstance(expression, ast.Tuple) else [expression]
        if len(parts) != count:
            continue
        for names_of_part, part in zip(names, parts, strict=True):
            # A call such as `compute_gae(...)` may give advantages or returns.
            code = re.sub(r"gae(?=\w*\()", "", ast.unparse(part))
            # `advantages + values` are returns, although the code contains the word "advantages".
            if isinstance(part, ast.BinOp) and _has_word(code, _VALUE_WORDS):
                adds_values = True
            else:
                names_of_part |= _names_in(code)

    if count == 1:
        # A function named `compute_gae` often gives returns. So "gae" in its name means advantages
        # only if its `return` statements are readable and say nothing.
        if returned is None or adds_values or names[0]:
            function_name = re.sub("gae", "", function_name, flags=re.IGNORECASE)
        names[0] |= _names_in(function_name)
    return names


def _returned_expressions(function: UserFunction) -> list[ast.expr] | None:
    """The expressions in the function's `return` statements, or None if it has no source."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return None
    if getattr(function, "__name__", "") == "<lambda>":  # Its source is the statement around it.
        return []
    return [expression for statement in tree.body for expression in _returns_inside(statement)]


def _returns_inside(parent: ast.AST) -> Iterator[ast.expr]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.Return) and node.value:
            yield node.value
        elif not isinstance(node, ast.FunctionDef):
            yield from _returns_inside(node)


def _names_in(code: str) -> set[str]:
    """The kind of output that the code mentions, as a set. It is empty for none, or for both."""
    names = {name for name, words in _OUTPUT_WORDS.items() if _has_word(code, words)}
    return names if len(names) == 1 else set()


def _has_word(code: str, pattern: str) -> bool:
    words = re.findall("[A-Z]*[a-z]*", code)  # Splits snake_case and camelCase.
    return any(re.fullmatch(pattern, word.lower()) for word in words)
