"""The function under test, with its parameters filled by name."""

import difflib
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tdref.arguments import ARGUMENTS, CHOICE, GRID, TERM
from tdref.arrays import checked, to_numpy
from tdref.oracle.case import Case
from tdref.oracle.families.base import Reference
from tdref.oracle.form import one_of
from tdref.oracle.jax_network import differentiated, is_jax

_MOST_POINTS = 2048
_CARRIERS = {"gamma": "discounts", "atoms": "v_min"}  # Views that tell a subject of a parameter.


@dataclass(frozen=True)
class Subject:
    function: Callable[..., Any]
    name: str  # An expression for the function.
    views: dict[str, str]  # Each parameter to fill, and the name of what fills it.
    positional: tuple[str, ...]
    may_be_none: frozenset[str]  # The views whose parameters default to None.
    named: frozenset[str] = frozenset()  # The parameters whose views the user has stated.
    spare: dict[str, str] = field(default_factory=dict)  # Views for parameters left at defaults.

    def parameter(self, view: str) -> str | None:
        """The parameter that `view` fills."""
        return next((name for name, own in self.views.items() if own == view), None)

    def given(self, **views: str) -> "Subject":
        """This subject with other views for some parameters."""
        return replace(self, views={**self.views, **views})

    def arguments(self, case: Case) -> dict[str, Any]:
        """Fresh arrays for one call."""
        return {parameter: case.view(view) for parameter, view in self.views.items()}

    def call(self, arguments: dict[str, Any], as_it_is: bool = False) -> Any:
        """The function's result. A loss in JAX has no graph to keep, so it gives its gradient."""
        trained = filter(None, map(self.parameter, ("network", "target_network", "quantiles")))
        traced = [name for name in trained if is_jax(arguments[name])]
        if traced and not as_it_is:
            return differentiated(functools.partial(self.call, as_it_is=True), arguments, traced)
        keywords = {name: value for name, value in arguments.items() if name not in self.positional}
        return self.function(*(arguments[name] for name in self.positional), **keywords)


def checked_fixed(fixed: Mapping[str, Any] | None, reference: Reference) -> dict[str, Any]:
    """The pinned parameters as plain Python values."""
    plain = {}
    for key, value in (fixed or {}).items():
        if key not in reference.pinnable:
            raise TypeError(
                f"fixed has {key!r}, but tdref.{reference.name} lets you fix only "
                f"{', '.join(reference.pinnable)}.{_suggestion(key, reference.pinnable)}"
            )
        argument = ARGUMENTS[key]
        if argument.kind is CHOICE:
            one_of(key, value, argument.samples)
            plain[key] = value
        elif argument.kind is GRID:
            plain[key] = _grid(key, to_numpy(key, value).astype(float))
        elif key == "group_size" and value == 1:
            raise ValueError("group_size is 1; expected at least 2, or there is nothing to compare")
        else:
            plain[key] = (int if argument.kind.whole else float)(checked(key, value))
    return plain


def _grid(key: str, points: np.ndarray) -> tuple[float, ...]:
    is_grid = points.ndim == 1 and 2 <= len(points) <= _MOST_POINTS and np.isfinite(points).all()
    if not (is_grid and (np.diff(points) > 0).all()):
        raise ValueError(f"{key} is {points}; expected 2 to {_MOST_POINTS:,} {GRID.expected}")
    return tuple(points.tolist())


def bind(
    function: Any,
    name: str,
    reference: Reference,
    fixed: Mapping[str, Any],
    names: Mapping[str, str | None] | None = None,
    by_name_alone: bool = False,
) -> Subject:
    """Match the parameters of `function` to the views on offer, or say why that cannot be done."""
    parameters, offered, names = parameters_of(function, name), reference.offered_names, names or {}
    bound = function.keywords if isinstance(function, functools.partial) else {}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    unfilled = {
        key: p
        for key, p in parameters.items()
        if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and key not in bound
    }
    for key, view in names.items():
        if key not in unfilled and not takes_any:
            raise TypeError(f"names has {key!r}, but {name} takes only {', '.join(unfilled)}")
        one_of(f"names[{key!r}]", view, [*offered, None])
    kept = {key for key, view in names.items() if view is None}  # At their defaults.
    if "eps" in offered and "eps" not in fixed:  # Its own ε decides what a flat group gets.
        own = {key for key, p in unfilled.items() if p.default is not p.empty and key not in names}
        kept |= own & {*_names_of("eps")}

    views = {key: key for key in unfilled if key in offered and key not in kept}
    views |= {key: view for key, view in names.items() if view}
    required = [key for key, p in unfilled.items() if p.default is p.empty]
    synonyms = _synonyms({k: p for k, p in unfilled.items() if k not in kept}, views, offered)
    # A subject that is complete in tdref's own names may mean something else by the others.
    if not views.keys() >= set(required) or _unreached(reference, fixed, views.values()):
        views, synonyms = views | synonyms, {}
    arrays = [key for key in offered if key in ARGUMENTS and ARGUMENTS[key].kind is TERM]
    unknown = [key for key in required if key not in views]
    is_alone = len(arrays) == len(unknown) == 1 and arrays[0] not in views.values()
    if is_alone and not (takes_any or by_name_alone):
        views[unknown[0]] = arrays[0]  # As in `whiten(x)`, there is nothing else for it to be.
    views = {key: views[key] for key in unfilled if key in views} | views
    if takes_any:
        taken = {*parameters, *bound, *views, *kept, *({*reference.on_request} - {*fixed})}
        views |= {key: key for key in reference.parameters if key in offered and key not in taken}

    for key in required:
        if key not in views:
            if key in kept:
                raise TypeError(f"names leaves `{key}` at its default, but {name} gives it none")
            raise TypeError(_unfilled(name, key, offered))
    for key in _unreached(reference, fixed, views.values()):
        raise TypeError(
            f'nothing passes `{key}` to {name}. If a parameter is that, pass names={{"...": '
            f'"{key}"}}. If the function has its own value, say which with fixed={{"{key}": ...}}.'
        )
    for trained in reference.parameters.keys() & {"network", "quantiles"} - {*views.values()}:
        raise TypeError(f"{name} must take `{trained}`: a loss is judged by its gradient there")
    positional = tuple(k for k, p in unfilled.items() if k in views and p.kind is p.POSITIONAL_ONLY)
    optional = frozenset(views[k] for k, p in unfilled.items() if k in views and p.default is None)
    return Subject(function, name, views, positional, optional, frozenset(names), synonyms)


def entry_point(function: Any) -> Any:
    """A torch module is called through `forward`, and shows its parameters only there."""
    is_module = hasattr(function, "register_forward_hook") and not inspect.isclass(function)
    return function.forward if is_module else function


def parameters_of(function: Any, name: str) -> Mapping[str, inspect.Parameter]:
    if not callable(function):
        raise TypeError(f"the subject is {function!r:.60}; expected a function")
    if hasattr(function, "inlined_graph") and hasattr(function, "schema"):  # `torch.jit.script`
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        return {
            each.name: inspect.Parameter(
                each.name, kind, default=each.default_value if each.has_default_value() else empty
            )
            for each in function.schema.arguments
            if each.name != "self"
        }
    try:
        return inspect.signature(entry_point(function)).parameters
    except ValueError:
        raise TypeError(
            f"{name} does not show the names of its parameters, as compiled functions often do "
            "not; wrap it in a lambda"
        ) from None


def _synonyms(
    parameters: Mapping[str, inspect.Parameter], views: Mapping[str, str], offered: list[str]
) -> dict[str, str]:
    """Further views. Each goes to a required parameter first, then to its surest synonym."""
    claims = sorted(
        (p.default is not p.empty, _names_of(view).index(key.lower()), key, view)
        for key, p in parameters.items()
        for view in _meanings(key, offered)
        if p.default is p.empty or (_could_be(view, p.default) and p.kind is not p.POSITIONAL_ONLY)
    )
    found: dict[str, str] = {}
    for *_, key, view in claims:
        if key not in {*views, *found} and view not in {*views.values(), *found.values()}:
            found[key] = view
    return found


def _could_be(view: str, default: Any) -> bool:
    """`bootstrap=True` is a switch and no array, and `scale_rewards="group"` is no switch."""
    samples = ARGUMENTS[view].samples if view in ARGUMENTS else ()
    return not isinstance(default, bool | str) or type(default) in map(type, samples)


def _names_of(view: str) -> list[str]:
    return [view, *(ARGUMENTS[view].synonyms.split() if view in ARGUMENTS else ())]


def _meanings(name: str, offered: Iterable[str]) -> list[str]:
    return [view for view in offered if name.lower() in _names_of(view)]


def _unreached(reference: Reference, fixed: Mapping[str, Any], views: Collection[str]) -> list[str]:
    """The numbers that the reference needs, and that the subject neither gets nor has built in."""
    return [
        key
        for key, parameter in reference.parameters.items()
        if key in reference.pinnable
        and parameter.default is parameter.empty
        and key not in fixed
        and {key, "case", _CARRIERS.get(key, key)}.isdisjoint(views)
    ]


def _suggestion(name: str, offered: list[str]) -> str:
    meant = _meanings(name, offered) or difflib.get_close_matches(name, offered, n=1)
    return f" Did you mean `{meant[0]}`?" if meant else ""


def _unfilled(subject: str, key: str, offered: list[str]) -> str:
    start = f"{subject} has a parameter `{key}` that tdref cannot fill."
    if key in ("self", "cls"):
        return f"{start} Pass the method of an instance, or bind `{key}` with `tdref.source`."
    if "mask" not in offered and key.endswith("_mask") and _meanings(key, ["mask"]):
        return f"{start} For a mask of tokens, check against tdref.token_gae or token_returns."
    taken = _meanings(key, offered)
    guess = f" Another one gets `{taken[0]}`." if taken else _suggestion(key, offered)
    return (
        f'{start}{guess} Bind it with functools.partial, or pass names={{"{key}": ...}} with one '
        f"of: {', '.join(offered)}."
    )
