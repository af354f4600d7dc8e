"""`tdref.Fields`: the object that `tdref.check` passes to a function that reads fields.

Many functions take one object and read `batch.reward`, `config["GAMMA"]` or `self.values`. tdref
treats each such field as a parameter with a dotted name, such as "batch.reward", and packs the
fields into `Fields` objects just before a call.

tdref learns the fields by running the function. Reading a field that the object lacks raises
`FieldNeeded`, and the check then starts again with that field.
"""

import functools
import sys
from collections.abc import Iterable, Mapping
from typing import NoReturn

from tdref.arrays import Array

# An object whose fields are not known yet gets one array under this name, since `jax.lax.scan`
# refuses to loop over an object without arrays.
PLACEHOLDER = "_placeholder"


class FieldNeeded(BaseException):
    """The function read a field that tdref has not filled yet.

    It is not an `Exception`, so that `hasattr` or a `try` in the user's code cannot hide it.
    """

    def __init__(self, dotted_name: str) -> None:
        super().__init__(dotted_name)
        self.dotted_name = dotted_name


class Fields:
    """Named fields, which can be read as `batch.reward` or as `batch["reward"]`.

    It is also a JAX pytree. The "Reproduce" line of a report uses it for a function that reads
    fields of an object.
    """

    __module__ = "tdref"
    __slots__ = ("__dict__", "_name")  # So `vars(self)` holds the fields and nothing else.

    def __init__(self, /, **fields: Array) -> None:
        self._name = ""  # The parameter that receives it, if tdref built it.
        vars(self).update(fields)
        if "jax" in sys.modules:
            _register_as_pytree()

    def __getattr__(self, field: str) -> Array:
        self._missing(field, AttributeError)

    def __getitem__(self, field: str) -> Array:
        if not isinstance(field, str):
            raise TypeError(f"a tdref.Fields object has named fields, so it has no item {field!r}")
        if field not in vars(self):
            self._missing(field, KeyError)
        return vars(self)[field]

    def __setitem__(self, field: str, value: Array) -> None:
        vars(self)[field] = value

    def __contains__(self, field: str) -> bool:
        if field not in vars(self) and self._name:
            self._missing(field, KeyError)
        return field in vars(self)

    def get(self, field: str, default: Array = None) -> Array:
        """The field, or `default` if there is none."""
        return vars(self)[field] if field in self else default

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"tdref.Fields({fields})"

    def _missing(self, field: str, error: type[Exception]) -> NoReturn:
        # Libraries look for private attributes, such as `__array__`, on any object.
        if field.startswith("_") or not self._name:
            raise error(f"this tdref.Fields object has no field {field!r}")
        raise FieldNeeded(f"{self._name}.{field}")


def _named_object(name: str, fields: Iterable[tuple[str, Array]] = ()) -> Fields:
    batch = Fields(**dict(fields))
    batch._name = name
    return batch


@functools.cache
def _register_as_pytree() -> None:
    Structure = tuple[str, tuple[str, ...]]  # The object's name, and the names of its fields.

    def flatten(batch: Fields) -> tuple[list[Array], Structure]:
        return list(vars(batch).values()), (batch._name, tuple(vars(batch)))

    def unflatten(structure: Structure, values: Iterable[Array]) -> Fields:
        name, fields = structure
        return _named_object(name, zip(fields, values, strict=True))

    sys.modules["jax"].tree_util.register_pytree_node(Fields, flatten, unflatten)


def pack_fields(arguments: Mapping[str, Array]) -> dict[str, Array]:
    """`{"batch.reward": r, "gamma": g}` as `{"batch": Fields(reward=r), "gamma": g}`."""
    packed: dict[str, Array] = {}
    for dotted_name, value in arguments.items():
        fields = packed
        for owner in owners_of(dotted_name):
            fields = fields.setdefault(last_name(owner), _named_object(owner)).__dict__
        fields[last_name(dotted_name)] = value
    return packed


def read_field(packed: Mapping[str, Array], dotted_name: str) -> Array:
    """The value that a field has now. The function may have assigned a new one."""
    parameter, *fields = dotted_name.split(".")
    return functools.reduce(getattr, fields, packed[parameter])


def owners_of(dotted_name: str) -> list[str]:
    """The objects around a field: "self" and "self.args" for "self.args.gamma"."""
    parts = dotted_name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts))]


def first_name(dotted_name: str) -> str:
    """The parameter that holds a field. A plain parameter is returned as it is."""
    return dotted_name.partition(".")[0]


def last_name(dotted_name: str) -> str:
    """The field's own name. A plain parameter is returned as it is."""
    return dotted_name.rpartition(".")[2]
