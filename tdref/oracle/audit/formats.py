"""Reads the entries of a .npz, .pt or .safetensors file, without running any code in it.

Rollouts often hold pickled data: a .pt file is a pickle, and a .npz file pickles strings and lists
of uneven lengths. Unpickling can call any function, so only the few constructors in
`_SAFE_CONSTRUCTORS` are allowed. Sizes are checked before anything is decompressed.
"""

import math
import pickle
import re
import zipfile
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from tdref.arrays import Array
from tdref.extras import require

Entries = dict[str, Array]

MAX_BYTES = 2**31
_UNSAFE_OBJECT = (
    "it holds an object that only unpickling could rebuild ({}), and that could run code. "
    "Save only arrays, tensors and numbers"
)


def read_file(path: Path, wanted: Collection[str]) -> Entries:
    """Every key of the file. The value of a key that is not wanted may be None."""
    readers = {
        ".npz": _read_npz,
        ".pt": _read_torch,
        ".pth": _read_torch,
        ".safetensors": _read_safetensors,
    }
    if path.suffix.lower() not in readers:
        raise ValueError(f"cannot read {path}: expected a .npz, .pt or .safetensors file")
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        return readers[path.suffix.lower()](path, wanted)
    except ImportError:
        raise
    except Exception as error:  # A damaged file can raise almost any exception.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(f"cannot read {path}: {reason}") from None


def _refuse_too_large(sizes: Iterable[int]) -> None:
    if (size := sum(sizes)) > MAX_BYTES:
        raise ValueError(
            f"its arrays take {size:,} bytes uncompressed, and the limit is {MAX_BYTES:,}; "
            "save fewer environments or steps"
        )


# With NumPy's own dtype and array constructors, a pickle could forge pointers. The next two
# classes and `_unpickle_scalar` replace them, and accept only plain data.
class _UnpickledDtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))

    def __setstate__(self, state: tuple[Array, ...]) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)


class _UnpickledArray(np.ndarray):
    def __new__(cls, *_: object) -> "_UnpickledArray":
        return super().__new__(cls, 0)

    def __setstate__(self, state: tuple[Array, ...]) -> None:
        version, shape, unpickled, is_fortran, data = state
        is_filled_twice = self.size > 0
        if is_filled_twice or (unpickled.dtype.hasobject and len(data) != math.prod(shape)):
            raise ValueError("an array in it is damaged; save the file again")
        super().__setstate__((version, shape, unpickled.dtype, is_fortran, data))


def _unpickle_scalar(unpickled: _UnpickledDtype, data: bytes) -> np.generic:
    return np.frombuffer(data, unpickled.dtype)[0]


_SAFE_CONSTRUCTORS: dict[str, Callable[..., object]] = {
    "numpy.dtype": _UnpickledDtype,
    "numpy.ndarray": _UnpickledArray,
    "numpy.core.multiarray._reconstruct": _UnpickledArray,  # As NumPy 1 names them.
    "numpy.core.multiarray.scalar": _unpickle_scalar,
    "numpy._core.multiarray._reconstruct": _UnpickledArray,  # As NumPy 2 names them.
    "numpy._core.multiarray.scalar": _unpickle_scalar,
}


class _ArraysOnlyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if f"{module}.{name}" not in _SAFE_CONSTRUCTORS:
            raise ValueError(_UNSAFE_OBJECT.format(f"{module}.{name}"))
        return _SAFE_CONSTRUCTORS[f"{module}.{name}"]


def _read_npz(path: Path, wanted: Collection[str]) -> Entries:
    with zipfile.ZipFile(path) as archive:
        members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
        _refuse_too_large(member.file_size for key, member in members.items() if key in wanted)
        return {
            key: _read_npy(archive.open(member)) if key in wanted else None
            for key, member in members.items()
        }


def _read_npy(file: IO[bytes]) -> np.ndarray:
    with file:
        if npy.read_magic(file) == (1, 0):
            _, _, dtype = npy.read_array_header_1_0(file)
            if dtype.hasobject:  # Strings, or lists of uneven lengths.
                return _ArraysOnlyUnpickler(file).load()
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _read_torch(path: Path, wanted: Collection[str]) -> Entries:
    torch = require("torch", extra="torch")
    if torch.__version__ < "2.10":  # torch compares these as versions, not as strings.
        raise ValueError(
            f"under torch {torch.__version__} a crafted file could run code (CVE-2026-24747). "
            "Install torch 2.10 or later, or save with np.savez. If you trust the file, pass "
            "tdref.audit the dict that torch.load gives"
        )
    _refuse_too_large([path.stat().st_size])
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            _refuse_too_large(member.file_size for member in archive.infolist())
    allowed = [(constructor, name) for name, constructor in _SAFE_CONSTRUCTORS.items()]
    try:
        with torch.serialization.safe_globals(allowed):
            entries = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(_UNSAFE_OBJECT.format(refused[1])) from None
        raise ValueError(
            "it is damaged, or was not written by torch.save with its default pickle protocol; "
            "save it again"
        ) from None
    if not isinstance(entries, dict):
        raise ValueError(f"it holds a {type(entries).__name__}; save a dict of tensors instead")
    return entries


def _read_safetensors(path: Path, wanted: Collection[str]) -> Entries:
    safetensors = require("safetensors", extra="safetensors")
    _refuse_too_large([path.stat().st_size])
    entries = safetensors.deserialize(path.read_bytes())  # Its NumPy loader has no bfloat16.
    return {key: _decode_tensor(**entry) if key in wanted else None for key, entry in entries}


def _decode_tensor(dtype: str, shape: list[int], data: bytes) -> np.ndarray:
    """A safetensors entry, whose dtype is a name such as "F32", "I64" or "BOOL"."""
    if dtype == "BF16":
        code = "V2"  # Two raw bytes, as np.savez stores bfloat16 too.
    elif dtype == "BOOL":
        code = "?"
    else:
        kind, bits = dtype[0].lower(), int(dtype[1:])
        code = f"<{kind}{bits // 8}"
    return np.frombuffer(data, code).reshape(shape)
