"""Tells a function that tdref cannot call properly from a function that is wrong.

If the user's function (the subject) crashes on every generated input, it may be right and want
inputs of another kind, such as a list of objects. That says nothing about its formula. So it is a
usage error, and not a mismatch.

A case is one generated input, and a trial is one call of the function on a case.
"""

from tdref.oracle.check.alternatives import best_alternative_hint
from tdref.oracle.check.results import TrialResults

# No other input would avoid these errors, so they are bugs of the function.
_OWN_ERRORS = ("NameError", "UnboundLocalError")
# JAX's error for a loss that is not one number. The function itself has run by then.
_LOSS_OF_WRONG_SHAPE = "scalar-output"


def refuse_unusable_subject(results: TrialResults) -> None:
    """Raise a `TypeError` if the subject never got far enough to show what it computes."""
    context = results.context
    # An array of one step often passes for a number, so such a case proves nothing.
    longer = [trial for trial in results.trials if trial.case.shape[0] > 1] or results.trials
    if context.is_pipeline or results.wrong or not all(trial.crashed for trial in longer):
        return
    problem = longer[0].problem
    assert problem is not None
    if problem.label in _OWN_ERRORS or _LOSS_OF_WRONG_SHAPE in problem.detail:
        return

    advice = best_alternative_hint(context, results.failed, results.declared, most_faults=0) or (
        "If that line has a bug, fix it. If the function wants other inputs, such as a list of "
        "objects, a dictionary or flags with one more row, wrap it in a lambda that builds them "
        "from arrays. If an optional parameter must keep its default, pass "
        'names={"<parameter>": None}.'
    )
    form = context.scope.form
    inputs = ", ".join(f"{name}={view}" for name, view in context.subject.views.items())
    raise TypeError(
        f"tdref found no way to call {context.subject.name}, so it has no verdict. With {inputs}, "
        f'array="{form.array}" and layout="{form.layout}", the function raised:\n'
        f"{problem.detail}\n{advice}"
    )
