"""Reads the entries of a .npz, .pt or .safetensors file. Nothing in a file is ever run."""

import math
import pickle
import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from tdref.extras import require

MAX_BYTES = 2**31
_OBJECTS = "it holds an object that only unpickling could rebuild ({}); save arrays and numbers"


def read_file(path: Path, wanted: Collection[str]) -> dict[Any, Any]:
    """Each key, with its value at least if that is wanted."""
    readers = {".npz": _npz, ".pt": _pt, ".pth": _pt, ".safetensors": _safetensors}
    if path.suffix.lower() not in readers:
        raise ValueError(f"cannot read {path}: expected a .npz, .pt or .safetensors file")
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        return readers[path.suffix.lower()](path, wanted)
    except ImportError:
        raise
    except Exception as error:  # A damaged file surfaces as almost any exception.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot read {path}: {reason}") from None


def _limit(sizes: Iterable[int]) -> None:
    if (size := sum(sizes)) > MAX_BYTES:
        raise ValueError(
            f"its arrays take {size:,} bytes uncompressed, and the limit is {MAX_BYTES:,}; "
            "save fewer columns or steps"
        )


# NumPy's own constructors would let a pickle forge pointers. These take their place.
class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.plain = np.dtype(str(code))

    def __setstate__(self, state: Any) -> None:
        self.plain = self.plain.newbyteorder(state[1])


class _Array(np.ndarray):
    def __new__(cls, *_: Any) -> "_Array":
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        if self.size or (dtype.plain.hasobject and len(data) != math.prod(shape)):
            raise ValueError("an array in it is damaged")
        super().__setstate__((version, shape, dtype.plain, is_fortran, data))


def _scalar(dtype: _Dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype.plain)[0]


_NUMPY: dict[str, Any] = {"numpy.dtype": _Dtype, "numpy.ndarray": _Array} | {
    f"numpy.{core}.multiarray.{name}": stand_in
    for core in ("core", "_core")
    for name, stand_in in (("_reconstruct", _Array), ("scalar", _scalar))
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in _NUMPY:
            raise ValueError(_OBJECTS.format(f"{module}.{name}"))
        return _NUMPY[f"{module}.{name}"]


def _npz(path: Path, wanted: Collection[str]) -> dict[Any, Any]:
    with zipfile.ZipFile(path) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        _limit(member.file_size for key, member in members.items() if key in wanted)
        return {k: _npy(archive.open(v)) if k in wanted else None for k, v in members.items()}


def _npy(file: Any) -> np.ndarray:
    with file:
        if npy.read_magic(file) == (1, 0) and npy.read_array_header_1_0(file)[2].hasobject:
            return _ArraysOnly(file).load()  # Ragged lists, or strings.
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _pt(path: Path, wanted: Collection[str]) -> dict[Any, Any]:
    torch = require("torch", extra="torch")
    if torch.__version__ < "2.10":  # It compares as a version.
        raise ValueError(
            f"under torch {torch.__version__} a crafted file could run code (CVE-2026-24747). "
            "Install torch 2.10 or later, or save with np.savez. If you trust the file, pass "
            "tdref.audit the dict that torch.load gives"
        )
    _limit([path.stat().st_size])
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _limit(member.file_size for member in archive.infolist())
    try:
        with torch.serialization.safe_globals([(v, name) for name, v in _NUMPY.items()]):
            entries = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        found = re.search(r"GLOBAL (\S+)", str(error))
        damaged = "it is damaged, or is not from torch.save with its default pickle protocol"
        raise ValueError(_OBJECTS.format(found[1]) if found else damaged) from None
    if not isinstance(entries, dict):
        raise ValueError(f"it holds a {type(entries).__name__}; expected a dict of tensors")
    return entries


def _safetensors(path: Path, wanted: Collection[str]) -> dict[Any, Any]:
    safetensors = require("safetensors", extra="safetensors")
    _limit([path.stat().st_size])

    def array(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
        code = {"BF16": "V2", "BOOL": "?"}.get(dtype) or f"<{dtype[0].lower()}{int(dtype[1:]) // 8}"
        return np.frombuffer(data, code).reshape(shape)

    entries = safetensors.deserialize(path.read_bytes())  # Its NumPy loader has no bfloat16.
    return {key: array(**entry) if key in wanted else None for key, entry in entries}
