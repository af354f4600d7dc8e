"""The function under test (the subject), and which input each of its parameters receives.

`tdref.check` calls it on generated inputs (cases), and compares its results with tdref's own.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tdref.oracle.case import Case
from tdref.oracle.check.fields import PLACEHOLDER, pack_fields, read_field
from tdref.oracle.check.jax_compiler import JaxCompiler
from tdref.oracle.check.transition_loop import Arguments, TransitionLoop
from tdref.oracle.jax_network import differentiated, is_jax

UserFunction = Callable[..., Any]


@dataclass(frozen=True)
class Subject:
    """A user's function, ready to be called on a generated test case.

    A view is a named part of a case, such as `rewards`, `dones` or `gamma`. A field of an object
    that the function takes counts as a parameter, and has a dotted name such as "batch.reward".

    Attributes:
        function: The user's function.
        name: A Python expression for the function, for reports.
        views: For each parameter that tdref fills, the view that it receives.
        positional_only: The parameters that cannot be passed by keyword, in order.
        may_be_none: The views whose parameters default to None.
        trained_views: For a loss, the views with respect to which it is differentiated.
        named_by_user: The parameters that the user listed in `names`. Their views never change.
        optional_views: Views for parameters that are left at their defaults for now, although
            their names are synonyms of those views.
        unknown: The parameters that have no view. They get empty objects, to see what is read.
        loop: If the function handles one transition in each call, the loop that calls it.
        compiler: Remembers how to call a JAX function quickly. Copies of the subject share it.
    """

    function: UserFunction
    name: str
    views: dict[str, str]
    positional_only: tuple[str, ...]
    may_be_none: frozenset[str]
    trained_views: tuple[str, ...] = ()
    named_by_user: frozenset[str] = frozenset()
    optional_views: dict[str, str] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()
    loop: TransitionLoop | None = None
    compiler: JaxCompiler = field(default_factory=JaxCompiler, compare=False)

    @property
    def takes_objects(self) -> bool:
        return bool(self.unknown) or any("." in parameter for parameter in self.views)

    def parameter_for(self, view: str) -> str | None:
        """The parameter that receives `view`, if there is one."""
        return next((parameter for parameter, each in self.views.items() if each == view), None)

    def with_views(self, views: Mapping[str, str]) -> "Subject":
        """A copy in which the given parameters receive the given views."""
        return replace(self, views={**self.views, **views})

    def arguments(self, case: Case) -> Arguments:
        """The arguments for one call. The arrays are new, so the function may change them."""
        arguments = {parameter: case.view(view) for parameter, view in self.views.items()}
        for parameter in self.unknown:
            arguments[f"{parameter}.{PLACEHOLDER}"] = case.view(next(iter(case.rows)))
        return arguments

    def arguments_of_last_call(self, case: Case) -> Arguments:
        """The arguments as the function sees them, with fields packed into their objects."""
        arguments = self.arguments(case)
        if self.loop:
            arguments = self.loop.last_arguments(self._call_function, arguments, self.views, case)
        return pack_fields(arguments)

    def call(self, arguments: Arguments, case: Case) -> object:
        """The function's result. For a loss in JAX, which keeps no graph, its gradient instead."""
        if self.loop:
            return self.loop.run(self._call_function, arguments, self.views, case)
        if not self.trained_views:
            return self.compiler.call(self._call_function, arguments)
        parameters = filter(None, map(self.parameter_for, self.trained_views))
        jax_parameters = [parameter for parameter in parameters if is_jax(arguments[parameter])]
        if jax_parameters:
            return differentiated(self._call_function, arguments, jax_parameters)
        return self._call_function(arguments)

    def _call_function(self, arguments: Arguments) -> object:
        packed = pack_fields(arguments)
        keywords = dict(packed)
        positional = [keywords.pop(parameter) for parameter in self.positional_only]
        result = self.function(*positional, **keywords)
        # An assignment such as `self.q = new_q` must reach the next call of a loop.
        arguments.update({name: read_field(packed, name) for name in arguments})
        return result


def parameters_of(function: UserFunction, name: str) -> Mapping[str, inspect.Parameter]:
    """The parameters of a function, a torch module or a `torch.jit.script` function."""
    if not callable(function):
        raise TypeError(f"the subject to check is {function!r:.60}; expected a function")
    if hasattr(function, "inlined_graph") and hasattr(function, "schema"):
        arguments = [each for each in function.schema.arguments if each.name != "self"]
        return {
            each.name: inspect.Parameter(
                each.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=each.default_value if each.has_default_value() else inspect.Parameter.empty,
            )
            for each in arguments
        }
    try:
        return inspect.signature(_forward_if_module(function)).parameters
    except ValueError:
        raise TypeError(
            f"tdref cannot read the names of the parameters of {name}, as happens with compiled "
            "functions. Wrap it in a lambda that names them, such as "
            "`lambda rewards, gamma: function(rewards, gamma)`."
        ) from None


def underlying_function(function: UserFunction) -> UserFunction:
    """The function that holds the code, inside any `functools.partial` or torch module."""
    while isinstance(function, functools.partial):
        function = function.func
    return _forward_if_module(function)


def _forward_if_module(function: UserFunction) -> UserFunction:
    """A torch module shows its parameters only on its `forward` method."""
    if hasattr(function, "register_forward_hook") and not inspect.isclass(function):
        return getattr(function, "forward", function)
    return function
