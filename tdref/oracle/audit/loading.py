"""Finds the arrays that an audit reads, in a file, a mapping or keywords."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile

from tdref.arguments import ARGUMENTS
from tdref.oracle.audit.formats import read_file
from tdref.oracle.form import one_of

OUTPUTS = ("advantages", "normalized_advantages", "returns")
FLAGS = ("terminated", "truncated", "dones", "episode_starts", "continues", "discounts")
INPUTS = ("rewards", "bootstrapped_rewards", "td_errors", "values", "values_with_last")
SETTINGS = ("gamma", "lam", "time_axis", "critic_lam", "kl_coef")
GROUPS = ("groups", "group_size")
NAMES = (
    *OUTPUTS, *INPUTS, "next_values", "last_value", *FLAGS, "last_done", "mask", "cu_seqlens",
    "scores", "kl", *GROUPS, "scale", *SETTINGS,
)  # fmt: skip


class Saved(NamedTuple):
    """What a run saved, under the oracle's names, and what the call says of it."""

    arrays: dict[str, Any]
    unread: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()

    def lookalikes(self, *names: str) -> list[str]:
        """A suggestion for each unread key that libraries use for one of these absent names."""
        synonyms = {name: ARGUMENTS[name].synonyms for name in ARGUMENTS.keys() & names}
        return [
            f"If `{key}` holds `{name}`, map it: {mapping_of(name, key)}."
            for name in names
            for key in self.unread
            if name not in self.arrays
            and key.lower().rpartition(".")[2] in (name, *synonyms.get(name, "").split())
        ]

    def lacks(self, *names: str) -> ValueError:
        """The error for a rollout that has none of `names`."""
        keys = [*self.arrays, *self.unread]
        held = ", ".join(map(repr, keys[:30])) + ", …" * (len(keys) > 30) or "nothing"
        problem = f"the rollout has no {' or '.join(f'`{name}`' for name in names)}; it has {held}."
        return ValueError(" ".join([problem, *self.lookalikes(*names)]))

    def renamed(self, **new_names: str) -> "Saved":
        return self._replace(arrays={new_names.get(k, k): v for k, v in self.arrays.items()})

    def changed(self, **arrays: Any) -> "Saved":
        """With these entries, and without those that are None."""
        arrays = self.arrays | arrays
        return self._replace(arrays={k: v for k, v in arrays.items() if v is not None})


def mapping_of(name: str, key: str) -> str:
    """How to map a key, from Python and from a shell."""
    return f'names={{"{name}": "{key}"}} or --names {name}={key}'


def gather(source: Any, keywords: Mapping[str, Any], names: Mapping[str, str]) -> Saved:
    """The entries of `source` and `keywords`. `names` gives the key for each name that differs."""
    for name, key in names.items():
        if name not in NAMES and key in NAMES:
            raise ValueError(f"names takes tdref's name first: write {mapping_of(key, name)}")
        one_of("a name in names", name, NAMES)
    keys = {name: name for name in NAMES if name not in names.values()} | dict(names)
    if stray := sorted(keywords.keys() - keys.values() - {*NAMES}):
        close = [
            f"Did you mean `{name}`?" for name in difflib.get_close_matches(stray[0], NAMES, 1)
        ]
        advice = Saved({}, (stray[0],)).lookalikes(*NAMES) or close
        raise TypeError(" ".join([f"audit takes no `{stray[0]}`.", *advice]))
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source), keys.values())
    if not isinstance(source, Mapping | None):
        raise TypeError(
            f"the rollout is a {type(source).__name__}; expected a path, a mapping, "
            "or arrays passed by name"
        )
    entries = dict(_flattened({} if source is None else source, keys.values())) | dict(keywords)
    found = {name: _unboxed(entries.get(key)) for name, key in keys.items()}
    saved = Saved(found, tuple(key for key in entries if key not in keys.values())).changed()
    for name, key in names.items():
        if name not in saved.arrays:
            raise saved.lacks(key)
    return saved


def _unboxed(value: Any) -> Any:
    """`np.savez` writes None as an array with no axes."""
    is_boxed = isinstance(value, np.ndarray) and value.dtype == object and not value.ndim
    return value.item() if is_boxed else value


def _flattened(entries: Any, wanted: Collection[str], prefix: str = "") -> Iterator[Any]:
    """Each key, with its value if that is wanted. A nested key is written "next.reward"."""
    for key in entries.keys():  # noqa: SIM118, since a TensorDict iterates over its rows.
        path = f"{prefix}{key}"
        if not isinstance(entries, NpzFile) and isinstance(entries[key], Mapping):
            yield from _flattened(entries[key], wanted, f"{path}.")
        else:
            yield path, entries[key] if path in wanted else None
