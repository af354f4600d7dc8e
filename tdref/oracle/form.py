"""Converts arrays to and from the layout, library, dtype and device of the function under test.

tdref keeps every test case in NumPy float64, as [time, batch]. A layout names the axes that the
function takes instead: "T" is time, "B" is the batch, and "1" is a trailing axis of size 1.
"""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array, is_tensor
from tdref.extras import require

LAYOUTS = ("T", "TB", "BT", "TB1", "BT1", "T1")
LIBRARIES = ("numpy", "list", "torch", "jax")
# For each dtype, the distance from 1 to the next larger number.
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_BFLOAT16_BITS = np.uint32(0xFFFF0000)  # A bfloat16 is the upper half of a float32.


def is_half_precision(epsilon: float) -> bool:
    return epsilon > EPSILON["float32"]


def one_of(name: str, value: object, choices: Iterable[object]) -> None:
    """Raise an error if the option `name` has a value that is not among `choices`."""
    choices = list(choices)
    if value in choices:
        return
    message = f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}"
    if similar := difflib.get_close_matches(str(value), map(str, choices), n=1):
        message += f". Did you mean {similar[0]!r}?"
    raise ValueError(message)


@dataclass(frozen=True)
class Form:
    """How the function under test wants its arrays.

    Attributes:
        layout: Its axes: "T", "TB", "BT", "TB1", "BT1" or "T1".
        array: The library: "numpy", "list", "torch" or "jax".
        dtype: The dtype of its floats.
        device: Where torch or JAX arrays are put.
        float_flags: Whether flags are 0.0 and 1.0 instead of Booleans.
        per_sequence: The inputs that come as one number for each column, with no time axis.
        with_gradient: The inputs in which a loss is differentiated.
    """

    layout: str = "T"
    array: str = "numpy"
    dtype: str = "float32"
    device: str | None = None
    float_flags: bool = False
    per_sequence: tuple[str, ...] = ()
    with_gradient: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        one_of("layout", self.layout, LAYOUTS)
        one_of("array", self.array, LIBRARIES)
        one_of("dtype", self.dtype, EPSILON)
        if self.array in ("numpy", "list") and self.dtype == "bfloat16":
            raise ValueError('NumPy has no bfloat16; pass array="torch" or array="jax"')
        if self.array in ("numpy", "list") and self.device not in (None, "cpu"):
            raise ValueError(f'device is {self.device!r}; that needs array="torch" or array="jax"')

    @property
    def time_axis(self) -> int:
        return self.layout.index("T")

    def arrange(self, rows: NDArray) -> NDArray:
        """[time, batch, ...] in this layout."""
        if "B" not in self.layout:
            rows = rows[:, 0]
            return rows[:, None] if self.layout == "T1" and rows.ndim == 1 else rows
        if self.time_axis == 1:
            rows = rows.swapaxes(0, 1)
        return rows[..., None] if self.layout.endswith("1") and rows.ndim == 2 else rows

    def arrange_row(self, row: NDArray) -> NDArray:
        """One time step, [batch, ...], in this layout."""
        return np.asarray(self.arrange(row[None]).take(0, self.time_axis))

    def time_major(self, output: NDArray) -> NDArray:
        """An output in this layout as [time, batch]."""
        output = output.reshape(output.shape[0], -1)
        return output.T if self.time_axis == 1 else output

    def index(self, t: int, column: int) -> tuple[int, ...]:
        """The index of step t of a column, in this layout."""
        return tuple({"T": t, "B": column, "1": 0}[axis] for axis in self.layout)

    def representable(self, numbers: NDArray) -> NDArray:
        """Float64 numbers that this dtype holds exactly, close to the given ones."""
        if self.dtype == "bfloat16":
            bits = numbers.astype(np.float32).view(np.uint32) & _BFLOAT16_BITS
            return bits.view(np.float32).astype(np.float64)
        return numbers.astype(self.dtype).astype(np.float64)

    def convert(self, array: NDArray) -> Array:
        """A fresh copy, in this library and dtype, on this device."""
        kind = array.dtype.kind
        is_float = kind == "f" or (kind == "b" and self.float_flags)
        dtype = self.dtype if is_float else array.dtype.name
        if self.array == "numpy":
            return np.array(array, dtype, order="C")
        if self.array == "list":
            return np.asarray(array, dtype).tolist()
        array = np.array(array, order="C")
        if self.array == "torch":
            torch = require("torch", extra="torch")
            return torch.from_numpy(array).to(self.device or "cpu", getattr(torch, dtype))
        jax = require("jax", extra="jax")
        array = array.astype(jax.dtypes.canonicalize_dtype(jax.numpy.dtype(dtype)))
        return jax.device_put(array, jax.devices(self.device)[0])

    @contextmanager
    def active(self) -> Iterator[None]:
        """Inside this block JAX keeps float64, which it would otherwise narrow to float32."""
        if (self.array, self.dtype) != ("jax", "float64"):
            yield
            return
        jax = require("jax", extra="jax")
        module = jax if hasattr(jax, "enable_x64") else require("jax.experimental", extra="jax")
        with module.enable_x64(True):
            yield


def read_output(output: Array) -> NDArray[np.float64]:
    """Whatever the function under test returned, as a NumPy float64 copy."""
    if is_tensor(output):
        output = output.numpy(force=True) if output.is_complex() else output.detach().cpu().double()
    elif isinstance(output, list | tuple) and output and not isinstance(output[0], float):
        return np.array([read_output(part) for part in output])
    elif output is None:
        raise TypeError("expected an array; code that works in place must also return it")
    elif isinstance(output, Mapping):
        keys = ", ".join(map(repr, output.keys()))
        raise TypeError(f"expected an array; pick one of its keys ({keys}) in a lambda")
    elif isinstance(output, Iterator):  # As `reversed` gives.
        return read_output(list(output))
    array = np.asarray(output)
    if array.dtype.kind in "cSU":  # Complex numbers, bytes or text.
        raise TypeError("expected real numbers")
    return array.astype(np.float64)
