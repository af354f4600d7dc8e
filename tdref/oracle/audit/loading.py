"""Collects the arrays of a saved rollout from a file, a mapping or keyword arguments.

Each array is stored under tdref's name for it. Its contents are not checked here.
"""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.npyio import NpzFile

from tdref.arguments import ARGUMENTS
from tdref.arrays import Array
from tdref.oracle.audit.formats import read_file
from tdref.oracle.form import one_of

Source = str | os.PathLike[str] | Mapping[str, Array] | None

OUTPUTS = ("advantages", "normalized_advantages", "returns")
REWARDS_AND_VALUES = ("rewards", "bootstrapped_rewards", "td_errors", "values", "values_with_last")
FLAGS = ("terminated", "truncated", "dones", "episode_starts", "continues", "discounts")
GROUPS = ("groups", "group_size")
SETTINGS = ("gamma", "lam", "time_axis", "critic_lam", "kl_coef", "second_critic")
# Every name that an audit reads.
NAMES = (
    *OUTPUTS, *REWARDS_AND_VALUES, "next_values", "last_value", *FLAGS, "last_done", "mask",
    "cu_seqlens", "scores", "kl", *GROUPS, "scale", *SETTINGS,
)  # fmt: skip

_MOST_KEYS_LISTED = 30


class SavedRollout(NamedTuple):
    """What a run saved, as it was saved.

    Attributes:
        arrays: Arrays and settings, under tdref's names.
        unread: The other keys that were saved.
        declared: The faults that the user says the run has on purpose.
    """

    arrays: dict[str, Array]
    unread: tuple[str, ...] = ()
    declared: tuple[str, ...] = ()

    def unread_synonyms(self, name: str) -> list[str]:
        """The unread keys that libraries use for `name`, if nothing was saved under that name."""
        return [key for key in self.unread if name not in self.arrays and _is_synonym(key, name)]

    def mapping_advice(self, *names: str) -> list[str]:
        """One sentence for each unread key that libraries use for one of these absent names."""
        return [
            f"The key `{key}` was not read. If it holds `{name}`, pass {names_option(name, key)}."
            for name in names
            for key in self.unread_synonyms(name)
        ]

    def missing_error(self, *names: str) -> ValueError:
        """The error for a rollout that needs one of `names`, and has none of them."""
        wanted = " or ".join(f"`{name}`" for name in names)
        keys = list_keys([repr(key) for key in (*self.arrays, *self.unread)]) or "nothing"
        advice = self.mapping_advice(*names) or [
            f"Save it, or name the key that holds it, as in {names_option(names[0], 'KEY')}."
        ]
        return ValueError(" ".join([f"the rollout has no {wanted}; it has {keys}.", *advice]))

    def renamed(self, **new_names: str) -> "SavedRollout":
        """A copy in which each array `old=` has the new name."""
        arrays = {new_names.get(name, name): array for name, array in self.arrays.items()}
        return self._replace(arrays=arrays)

    def changed(self, **arrays: Array) -> "SavedRollout":
        """A copy with these arrays added or replaced. None removes an array."""
        merged = (self.arrays | arrays).items()
        return self._replace(arrays={name: array for name, array in merged if array is not None})


def names_option(name: str, key: str) -> str:
    """How a user says that `key` holds the array `name`, in Python and on the command line."""
    return f'names={{"{name}": "{key}"}} (command line: --names {name}={key})'


def list_keys(keys: Sequence[str]) -> str:
    """The keys with commas between them. A long list is cut short."""
    listed = ", ".join(keys[:_MOST_KEYS_LISTED])
    return f"{listed}, ..." if len(keys) > _MOST_KEYS_LISTED else listed


def load(source: Source, keywords: Mapping[str, Array], names: Mapping[str, str]) -> SavedRollout:
    """The entries of `source`, overridden by `keywords`.

    `names` maps tdref's name for an array to the user's key, where the two differ.
    """
    _check_names(names)
    key_of = {name: name for name in NAMES if name not in names.values()} | dict(names)
    wanted = set(key_of.values())
    _refuse_unknown_keywords(keywords.keys() - wanted - set(NAMES))
    entries = _entries_of(source, wanted) | dict(keywords)

    found = {name: _unboxed(entries.get(key)) for name, key in key_of.items()}
    saved = SavedRollout(
        arrays={name: array for name, array in found.items() if array is not None},
        unread=tuple(key for key in entries if key not in wanted),
    )
    for name, key in names.items():
        if name not in saved.arrays:
            keys = list_keys([repr(each) for each in entries]) or "nothing"
            raise ValueError(
                f"`names` says that `{key}` holds `{name}`, but the rollout has no `{key}`; "
                f"it has {keys}. Correct the key in `names`."
            )
    return saved


def _is_synonym(key: str, name: str) -> bool:
    synonyms = ARGUMENTS[name].synonyms.split() if name in ARGUMENTS else []
    return key.lower().rpartition(".")[2] in (name, *synonyms)


def _check_names(names: Mapping[str, str]) -> None:
    for name, key in names.items():
        if name not in NAMES and key in NAMES:
            raise ValueError(
                f"in `names`, tdref's name comes first and your key second: write "
                f"{names_option(key, name)}"
            )
        one_of("a name in names", name, NAMES)


def _refuse_unknown_keywords(unknown: Collection[str]) -> None:
    """A misspelled keyword must not be ignored: its array would go untested."""
    if not unknown:
        return
    keyword = min(unknown)
    meant = [name for name in NAMES if _is_synonym(keyword, name)]
    meant = meant or difflib.get_close_matches(keyword, NAMES, 1)
    if meant:
        advice = f"Did you mean {' or '.join(f'`{name}`' for name in meant)}?"
    else:
        advice = f"It takes {', '.join(NAMES)}."
    raise TypeError(f"tdref.audit takes no `{keyword}` argument. {advice}")


def _entries_of(source: Source, wanted: Collection[str]) -> dict[str, Array]:
    """Every key of the source. Its value is None unless the key is wanted."""
    if source is None:
        return {}
    if isinstance(source, str | os.PathLike):
        source = read_file(Path(source), wanted)
    if not isinstance(source, Mapping):
        raise TypeError(
            f"the rollout is a {type(source).__name__}; expected a path, a mapping, "
            "or arrays passed by name, as in tdref.audit(rewards=rewards, ...)"
        )
    return dict(_flat_entries(source, wanted))


def _flat_entries(
    entries: Mapping[str, Array], wanted: Collection[str], prefix: str = ""
) -> Iterator[tuple[str, Array]]:
    """The entries of nested mappings, with keys such as "next.reward"."""
    for key in entries.keys():  # noqa: SIM118, since a TensorDict iterates over its rows.
        path = f"{prefix}{key}"
        # Indexing an open .npz file reads the array from disk, and it cannot be a mapping.
        if not isinstance(entries, NpzFile) and isinstance(entries[key], Mapping):
            yield from _flat_entries(entries[key], wanted, f"{path}.")
        else:
            yield path, entries[key] if path in wanted else None


def _unboxed(value: Array) -> Array:
    """`np.savez` stores None as an object array with no axes. This gives back the None."""
    is_boxed = isinstance(value, np.ndarray) and value.dtype == object and not value.ndim
    return value.item() if is_boxed else value
