"""Decides, from the names of a user's function's parameters, which input each one receives.

The inputs on offer are called views: the reference's own parameters, and other ways to show the
same data, such as `dones` or `last_value`. A parameter gets, in this order of preference:

1. the view that the user gave for it in `names`;
2. the view with the same name;
3. the view of which its name is a synonym, as `gae_lambda` is of `lam`;
4. nothing, if it has a default value.

Any other parameter may be an object whose fields the function reads. Each field that is known so
far is matched in the same way, under a dotted name such as "batch.reward". A parameter or field
that is still without an input in the end is a `TypeError` that says how to go on.
"""

import difflib
import functools
import inspect
from collections.abc import Collection, Iterable, Mapping

from tdref.arguments import ARGUMENTS, TERM
from tdref.oracle.check.fields import first_name, last_name, owners_of
from tdref.oracle.check.subject import Subject, UserFunction, parameters_of
from tdref.oracle.families.base import Reference
from tdref.oracle.form import one_of

# A function that receives `discounts` needs no `gamma`, and one with `v_min` needs no `atoms`.
_ALSO_PASSED_THROUGH = {"gamma": ("discounts", "discounts_until_terminated"), "atoms": ("v_min",)}


class UnknownParameter(TypeError):
    """tdref has no input for one of the function's parameters, or for a field of one."""


def bind(
    function: UserFunction,
    name: str,
    reference: Reference,
    fixed: Collection[str],
    names: Mapping[str, str | None],
    *,
    fields: Collection[str] = (),
    allow_unknown: bool = False,
    guess_only_array: bool = True,
) -> Subject:
    """Choose a view for each parameter of `function`.

    Args:
        function: The function under test.
        name: What messages call it.
        reference: What it is compared with. This decides which views are on offer.
        fixed: The reference's parameters whose values the user has fixed.
        names: The user's own choices. None leaves a parameter at its default.
        fields: The fields that the function has been seen to read, such as "batch.reward".
        allow_unknown: Do not raise if something is missing, since more fields may yet be found.
        guess_only_array: If the reference takes one array, let a parameter of any name receive it.
    """
    binder = _Binder(function, name, reference, fixed, names, fields)
    binder.match_names()
    if guess_only_array:
        binder.match_only_array()
    binder.fill_var_keywords()
    if not allow_unknown:
        binder.require_complete()
    return binder.subject()


class _Binder:
    """Fills `views`, a dictionary from the function's parameters to views, step by step."""

    def __init__(
        self,
        function: UserFunction,
        name: str,
        reference: Reference,
        fixed: Collection[str],
        names: Mapping[str, str | None],
        fields: Collection[str],
    ) -> None:
        self.function, self.name = function, name
        self.reference, self.fixed, self.names = reference, fixed, names
        self.offered = reference.offered_names
        self.with_synonyms = [key for key in self.offered if key not in reference.without_synonyms]
        self.signature = parameters_of(function, name)
        self.already_bound = function.keywords if isinstance(function, functools.partial) else {}
        self.takes_var_keywords = any(p.kind is p.VAR_KEYWORD for p in self.signature.values())
        self.parameters = {
            key: p
            for key, p in self.signature.items()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and key not in self.already_bound
        }
        self._validate_names()
        self.fields = list(dict.fromkeys([*fields, *(key for key in names if "." in key)]))
        self.objects = {owner for field in self.fields for owner in owners_of(field)}
        without_default = [key for key, p in self.parameters.items() if p.default is p.empty]
        self.required = [key for key in (*without_default, *self.fields) if key not in self.objects]
        self.left_at_default = self._parameters_left_at_default()
        self.views: dict[str, str] = {}
        self.optional_views: dict[str, str] = {}

    def _validate_names(self) -> None:
        for key, view in self.names.items():
            if first_name(key) not in self.parameters and not self.takes_var_keywords:
                raise TypeError(
                    f"names has {key!r}, but {self.name} has no such parameter. The keys of "
                    f"`names` must be among its parameters: {', '.join(self.parameters)}."
                )
            one_of(f"names[{key!r}]", view, [*self.offered, None])

    def _parameters_left_at_default(self) -> set[str]:
        left = {key for key, view in self.names.items() if view is None}
        # The ε that a function adds to a standard deviation is its own choice, so it is kept.
        if "eps" in self.offered and "eps" not in self.fixed:
            optional = self.parameters.keys() - self.required - self.names.keys()
            left |= optional.intersection(_spellings("eps"))
        return left

    def match_names(self) -> None:
        skipped = self.left_at_default | self.objects
        fillable = [key for key in (*self.parameters, *self.fields) if key not in skipped]
        self.views = {key: last_name(key) for key in fillable if last_name(key) in self.offered}
        self.views |= {key: view for key, view in self.names.items() if view}
        by_synonym = self._match_synonyms(fillable)
        if self._unfilled() or self._scalars_not_passed():
            self.views |= by_synonym
        else:
            # A function that uses tdref's own names may mean something else by `beta` or `mask`.
            self.optional_views = by_synonym

    def _match_synonyms(self, keys: list[str]) -> dict[str, str]:
        """Each free view goes to a required parameter if possible, then to its usual synonym."""
        candidates = []
        for key in keys:
            for view in _views_meant_by(key, self.with_synonyms):
                is_optional = key not in self.required
                if not is_optional or _could_replace_default(view, self.parameters[key]):
                    synonym_rank = _spellings(view).index(last_name(key).lower())
                    candidates.append((is_optional, synonym_rank, key, view))

        taken = dict(self.views) | self._next_values_of_batch(keys)
        for _, _, key, view in sorted(candidates):
            if key not in taken and view not in taken.values():
                taken[key] = view
        return {key: view for key, view in taken.items() if key not in self.views}

    def _next_values_of_batch(self, keys: list[str]) -> dict[str, str]:
        """Beside `bootstrap_value`, a field `next_value` must hold a value for each step."""
        last_values = [key for key in keys if _views_meant_by(key, ["last_value"])]
        if len(last_values) < 2 or "next_values" in self.views.values():
            return {}
        free_fields = [key for key in last_values if key in self.fields and key not in self.views]
        return {key: "next_values" for key in free_fields if last_name(key) == "next_value"}

    def match_only_array(self) -> None:
        """In `whiten(x)`, `x` can only be the values, since there is no other array of numbers."""
        arrays = [key for key in self.offered if key in ARGUMENTS and ARGUMENTS[key].kind is TERM]
        unfilled = self._unfilled()
        if self.takes_var_keywords or len(arrays) != 1 or len(unfilled) != 1:
            return
        if arrays[0] not in self.views.values() and unfilled[0] not in ("self", "cls"):
            self.views[unfilled[0]] = arrays[0]

    def fill_var_keywords(self) -> None:
        """`**kwargs` receives the reference's parameters that the function does not name."""
        if not self.takes_var_keywords:
            return
        only_on_request = set(self.reference.on_request).difference(self.fixed)
        skipped = {*self.signature, *self.already_bound, *self.left_at_default, *only_on_request}
        for key in self.reference.parameters:
            if key in self.offered and key not in skipped:
                self.views.setdefault(key, key)

    def require_complete(self) -> None:
        if unfilled := self._unfilled():
            raise UnknownParameter(self._unfilled_message(self._outermost_unknown(unfilled[0])))
        if not_passed := self._scalars_not_passed():
            key = not_passed[0]
            raise TypeError(
                f"nothing passes `{key}` to {self.name}, but tdref.{self.reference.name} needs it. "
                f'If one of its parameters is `{key}`, pass names={{"<parameter>": "{key}"}}. If '
                f'the value is built into the function, state it with fixed={{"{key}": <value>}}.'
            )
        self._require_arrays()
        differentiated = self.reference.differentiated_inputs
        if differentiated and set(differentiated).isdisjoint(self.views.values()):
            trained = differentiated[0]
            raise TypeError(
                f"{self.name} must take `{trained}`, because tdref checks a loss by its "
                f"gradient with respect to `{trained}`. Add that parameter, or say which one "
                f'it is with names={{"<parameter>": "{trained}"}}.'
            )

    def _require_arrays(self) -> None:
        """A function that is given no data cannot be right, whatever it computes."""
        passed = set(self.views.values())
        if self.reference.is_loss or "case" in passed:
            return
        first = next(iter(self.reference.parameters))
        if self.reference.is_tabular and first not in passed:
            raise TypeError(
                f"{self.name} does not take the table `{first}`, so tdref cannot see what it "
                f'learns. If one of its parameters is the table, pass names={{"<parameter>": '
                f'"{first}"}}. If it is a method that reads `self.{first}`, pass it through its '
                "class, as in `Agent.update`."
            )
        numbers = set(self.reference.sample_case().scalars) | {"time_axis", "critic_lam"}
        if passed <= numbers:
            raise TypeError(
                f"{self.name} has no parameter through which tdref could pass an array, such as "
                f"`{first}`. tdref fills parameters by name, so it cannot fill `*args`. Wrap the "
                "function in a lambda that names its inputs."
            )

    def subject(self) -> Subject:
        filled = [p for key, p in self.parameters.items() if key in self.views]
        passed = {first_name(key) for key in (*self.views, *self._unfilled())}
        order = [*self.parameters, *map(first_name, self.views)]  # Those for `**kwargs` come last.
        keys = sorted(self.views, key=lambda key: order.index(first_name(key)))
        return Subject(
            self.function,
            self.name,
            views={key: self.views[key] for key in keys},
            positional_only=tuple(
                key
                for key, p in self.parameters.items()
                if key in passed and p.kind is p.POSITIONAL_ONLY
            ),
            may_be_none=frozenset(self.views[p.name] for p in filled if p.default is None),
            trained_views=self.reference.trained,
            named_by_user=frozenset(self.names),
            optional_views=self.optional_views,
            unknown=tuple(self._unfilled()),
        )

    def _unfilled(self) -> list[str]:
        return [key for key in self.required if key not in self.views]

    def _outermost_unknown(self, key: str) -> str:
        """For "rew_buf.shape", that is "rew_buf": an object with no known field is no object."""
        known_objects = {owner for filled in self.views for owner in owners_of(filled)}
        return next(each for each in (*owners_of(key), key) if each not in known_objects)

    def _scalars_not_passed(self) -> list[str]:
        """Numbers such as γ that the reference needs, and that are neither passed nor fixed."""
        passed = set(self.views.values())
        return [
            key
            for key, parameter in self.reference.parameters.items()
            if key in self.reference.pinnable
            and parameter.default is parameter.empty
            and key not in self.fixed
            and passed.isdisjoint({key, "case", *_ALSO_PASSED_THROUGH.get(key, ())})
        ]

    def _unfilled_message(self, key: str) -> str:
        if key in self.left_at_default:
            return (
                f"names leaves `{key}` at its default, but that parameter of {self.name} has no "
                "default. Name an input for it, or give it a value with functools.partial."
            )
        if "." in key:
            problem = f"{self.name} reads `{key}`, and tdref does not know what to pass for it."
        else:
            problem = f"tdref does not know what to pass for the parameter `{key}` of {self.name}."
        if read := [field for field in self.fields if key in owners_of(field)]:
            problem += f" The function reads `{read[0]}`."
        if key in ("self", "cls"):
            return f"{problem} Pass the method of an instance, or give `{key}` to `tdref.source`."
        is_token_mask = key.endswith("_mask") and _views_meant_by(key, ["mask"])
        if is_token_mask and "mask" not in self.offered:
            return (
                f"{problem} If it is a mask of tokens, check against tdref.token_gae or "
                "tdref.token_returns."
            )
        if meant := _views_meant_by(key, self.with_synonyms):
            problem += f" It could mean `{meant[0]}`, but another parameter already gets that."
        else:
            problem += did_you_mean(key, self.with_synonyms)
        return (
            f"{problem} Give `{first_name(key)}` a value with functools.partial, or pass "
            f'names={{"{key}": "<input>"}} with one of these inputs: {", ".join(self.offered)}. '
            "If it is a list of objects, wrap the function in a lambda that builds it from arrays."
        )


def _could_replace_default(view: str, parameter: inspect.Parameter) -> bool:
    """`bootstrap=True` is not an array, and `scale_rewards="group"` is not a Boolean."""
    if parameter.kind is parameter.POSITIONAL_ONLY:
        return False
    if not isinstance(parameter.default, bool | str):
        return True
    samples = ARGUMENTS[view].samples if view in ARGUMENTS else ()
    return type(parameter.default) in map(type, samples)


def _spellings(view: str) -> list[str]:
    """The view's name, then its synonyms, with the most usual first."""
    synonyms = ARGUMENTS[view].synonyms.split() if view in ARGUMENTS else []
    return [view, *synonyms]


def _views_meant_by(name: str, offered: Iterable[str]) -> list[str]:
    return [view for view in offered if last_name(name).lower() in _spellings(view)]


def did_you_mean(name: str, offered: list[str]) -> str:
    """A sentence to append to an error, or "" if no offered name is close."""
    similar = difflib.get_close_matches(last_name(name), offered, n=1)
    meant = _views_meant_by(name, offered) or similar
    return f" Did you mean `{meant[0]}`?" if meant else ""
