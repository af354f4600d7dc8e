"""A batch for a policy's loss: validated arrays of one library, and the means over its mask.

Masked samples may hold NaN or infinity. Multiplying by the mask would let those into the loss and
its gradient, so they are replaced by zeros before any arithmetic is done on them.
"""

import math

from tdref import arrays
from tdref.arguments import ARGUMENTS, FLAG
from tdref.arrays import Array
from tdref.engines import backends, tracing, validation


class PolicyBatch:
    """The samples of one update, in the library and on the device of `log_probs`.

    Attributes:
        kept: The mask as booleans.
        log_ratios: log π − log π_old, and 0 where masked. Only this has a gradient.
        advantages: One for each sample, and 0 where masked.
    """

    def __init__(
        self, log_probs: Array, old_log_probs: Array, advantages: Array, mask: Array | None
    ) -> None:
        self._backend = backends.backend_of(log_probs, old_log_probs, advantages, mask)
        self._xp = xp = self._backend.xp
        # Traced code cannot raise an error about a value, so invalid input gives NaN there.
        self._is_invalid: Array | bool = False

        log_probs = self._read("log_probs", log_probs)
        self._shape = tuple(log_probs.shape)
        if not self._shape:
            raise ValueError("log_probs is a single number; expected one for each sample")
        # In half precision, a ratio near 1 would keep only two or three digits.
        given = arrays.dtype_name(log_probs)
        is_narrow = "float" in given and given not in ("float64", "float128")
        self._dtype = "float32" if is_narrow else self._backend.widest_float

        old_log_probs = self._constant("old_log_probs", old_log_probs)
        arrays.same_shape("old_log_probs", tuple(old_log_probs.shape), "log_probs", self._shape)
        self.kept = self._flags(mask, like=old_log_probs)
        log_probs = self._backend.cast(log_probs, self._dtype)
        self.log_ratios = xp.where(self.kept, log_probs, 0) - xp.where(self.kept, old_log_probs, 0)
        self.advantages = xp.where(self.kept, self._per_sample(advantages), 0)

    def setting(self, name: str, value: float | Array) -> Array:
        """A checked hyperparameter as an array with no axes. It may be traced, as a schedule is."""
        if not tracing.is_traced(value):
            return self._backend.scalar(float(validation.read_number(name, value)), self._dtype)
        number = self._constant(name, self._backend.read_number(name, value))
        self._is_invalid = self._is_invalid | ~(number >= ARGUMENTS[name].kind.low)
        return number

    def ratios(self, flat_above: Array) -> Array:
        """π / π_old, for an objective that is flat in ratios above `flat_above` unless A < 0.

        A ratio far inside that flat part is reduced to e·`flat_above`, which changes nothing. If it
        overflowed, its gradient would be 0·∞.
        """
        limit = self._xp.log(flat_above) + 1
        is_flat = (self.advantages >= 0) & (self.log_ratios > limit)
        return self._xp.exp(self._xp.where(is_flat, limit, self.log_ratios))

    def mean_of_tokens(self, terms: Array) -> Array:
        """The mean of the kept terms."""
        total = self._xp.where(self.kept, terms, 0).sum()
        return self._result(total / self._at_least_one(self.kept.sum()))

    def mean_of_sequences(self, terms: Array) -> Array:
        """The mean, over the sequences that keep a token, of each one's mean of its kept terms."""
        if len(self._shape) < 2:
            raise ValueError(
                f'average is "sequences", but log_probs has shape {self._shape}; '
                "expected [sequences, tokens]"
            )
        lengths = self.kept.sum(-1)
        means = self._xp.where(self.kept, terms, 0).sum(-1) / self._at_least_one(lengths)
        return self._result(means.sum() / self._at_least_one((lengths > 0).sum()))

    def _result(self, loss: Array) -> Array:
        if self._is_invalid is False:
            return loss
        return loss * self._xp.where(self._is_invalid, math.nan, self._xp.ones_like(loss))

    def _at_least_one(self, count: Array) -> Array:
        return self._backend.cast(self._xp.where(count > 0, count, 1), self._dtype)

    def _read(self, name: str, value: Array) -> Array:
        arrays.refuse_unusual(name, value)
        return self._backend.asarray(self._backend.read_array(name, value))

    def _constant(self, name: str, value: Array) -> Array:
        return self._backend.cast(self._backend.detach(self._read(name, value)), self._dtype)

    def _flags(self, mask: Array | None, like: Array) -> Array:
        if mask is None:
            return self._xp.ones_like(like) > 0
        mask = self._read("mask", mask)
        arrays.same_shape("mask", tuple(mask.shape), "log_probs", self._shape)
        if arrays.dtype_name(mask) == "bool":
            return mask
        is_wrong = (mask != 0) & (mask != 1)
        if tracing.is_traced(is_wrong):
            self._is_invalid = is_wrong.any()
        elif is_wrong.any():
            raise ValueError(f"mask holds {mask[is_wrong][0].item()}; expected {FLAG.expected}")
        return mask != 0

    def _per_sample(self, advantages: Array) -> Array:
        advantages = self._constant("advantages", advantages)
        shape, sequences = tuple(advantages.shape), self._shape[:-1]
        if sequences and shape in (sequences, (*sequences, 1)):
            return advantages.reshape((*sequences, 1))
        if shape != self._shape:
            per_sequence = f", or {sequences} for one in each sequence" if sequences else ""
            raise ValueError(
                f"advantages has shape {shape} but log_probs has shape {self._shape}; "
                f"expected that same shape{per_sequence}"
            )
        return advantages
