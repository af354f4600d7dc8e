"""Recognises an observation when it comes back as the input of a network.

An observation is remembered only by checksums, which are called *keys*, so images cost no memory.
Scripts often convert an observation before a network sees it: they move an image's channels, divide
it by 255, or turn an integer into a one-hot vector. Each such encoding gets its own key.
"""

import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# An observation with this many numbers counts as an image. Its numbers are not kept, and its key
# ignores the rounding errors of a division by 255.
_IMAGE_SIZE = 48
_LEVELS_OF_A_PIXEL = np.float32(16 * 255)


class Encodings(NamedTuple):
    """The keys of one observation."""

    key: int  # Of the observation as the environment returned it.
    sizes_and_keys: list[tuple[int, int]]  # Of each encoding that a network may be given.
    numbers: bytes = b""  # The observation in float32, unless it is an image.


def keys_of_rows(rows: NDArray[np.generic]) -> list[int]:
    """A key for each row of a matrix, which does not depend on the dtype."""
    with np.errstate(all="ignore"):
        numbers = rows.astype(np.float32, order="C") + np.float32(0)  # Turns −0.0 into 0.0.
        if numbers.shape[1] < _IMAGE_SIZE:
            return [zlib.crc32(row) for row in numbers]
        levels = (numbers * _LEVELS_OF_A_PIXEL + np.float32(0.25)).astype(np.int32)
    return [zlib.crc32(row) for row in levels]


def numbers_unless_image(array: NDArray[np.generic]) -> bytes:
    return array.astype(np.float32).tobytes() if array.size < _IMAGE_SIZE else b""


def encodings_of(observation: object, others: Iterable[NDArray[np.generic]] = ()) -> Encodings:
    """The usual encodings of an observation, and any `others` that the caller knows."""
    array = _as_array(observation)
    encoded = [array]
    if array.ndim >= 3:
        encoded.append(np.moveaxis(array, -1, -3))  # The channels first, as torch wants them.
    if array.dtype == np.uint8:
        encoded += [np.divide(each, np.float32(255)) for each in encoded]
    elif array.dtype.kind == "f" and array.size < _IMAGE_SIZE:
        with np.errstate(over="ignore"):
            encoded.append(array.astype(np.float16))
    encoded += others
    sizes_and_keys = [(each.size, keys_of_rows(each.reshape(1, -1))[0]) for each in encoded]
    own_key = sizes_and_keys[0][1]
    return Encodings(own_key, sizes_and_keys, numbers_unless_image(array))


def _as_array(observation: object) -> NDArray[np.generic]:
    """The numbers of an observation. Those of a dictionary or a tuple are joined in one vector."""
    if isinstance(observation, Mapping):
        observation = tuple(observation[name] for name in sorted(observation))
    if isinstance(observation, tuple):
        parts = [_as_array(part).ravel() for part in observation]
        return np.concatenate(parts) if parts else np.zeros(0)
    array = np.asarray(observation.cpu() if hasattr(observation, "cpu") else observation)
    return array if array.dtype.kind in "biuf" else np.zeros(0)
