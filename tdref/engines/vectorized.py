"""Runs a row function, which is written for one timestep, on a vector of timesteps at once.

Two things stand in the way, and this module solves both for any kind of vector.

Branches. The function says `if terminated:`, which a vector of flags cannot answer. So it is called
once for each combination of its flags, and each row selects the result for its own flags.

Recursion. Each row needs the carry (such as the running return) of the row visited before it. If
the function is affine, each row is a map `carry -> offset + slope * carry`, and two such maps
compose into another. So each row is composed with its neighbour at distance 1, then 2, then 4, and
so on. After log₂(T) rounds each row's offset is its carry. This is a parallel prefix scan.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from tdref.engines.affine import is_absent, offset_and_slope
from tdref.engines.rows import RowFunction

# One number or flag for each row: a tensor, a JAX array or a SIMD register. A Python number or
# `bool` stands for the same value in every row.
Vector: TypeAlias = Any


class RowVectors:
    """The algorithms above. A subclass gives `select` and `shifted` for its kind of vector."""

    # Whether a NaN that the result does not use must also be kept out of the gradients.
    protects_gradients = False

    def select(self, flag: Vector, if_true: Vector, if_false: Vector) -> Vector:
        raise NotImplementedError

    def shifted(self, vector: Vector, distance: int, fill: Vector) -> Vector:
        """For each row, the entry of the row that the scan visits `distance` rows before it.

        Where there is no such row, the entry comes from `fill`.
        """
        raise NotImplementedError

    def where(self, flag: Vector, if_true: Vector, if_false: Vector) -> Vector:
        """`select`, skipped where the answer is known. A branch of None accepts any value."""
        if if_true is None:
            return if_false
        if if_false is None or if_true is if_false:
            return if_true
        if isinstance(flag, bool):
            return if_true if flag else if_false
        return self.select(flag, if_true, if_false)

    def ones_where_unused(
        self, is_used: Vector, row: RowFunction, inputs: Sequence[Vector]
    ) -> list[Vector]:
        """The inputs, with 1 for each number in an unused row: the gradient of 0 × NaN is NaN."""
        replaced = []
        for k, value in enumerate(inputs):
            is_one_rate = k in row.rates and getattr(value, "ndim", 0) == 0  # It is never NaN.
            is_safe = k in row.flags or is_one_rate or isinstance(value, int)
            replaced.append(value if is_safe else self.where(is_used, value, 1))
        return replaced

    def branch_on_flags(
        self, row: RowFunction, function: Callable[..., Sequence[Vector]], inputs: Sequence[Vector]
    ) -> Sequence[Vector]:
        """`function(*inputs)`, for a function that can take its flags only as Python `bool`s."""
        undecided = [k for k in row.flags if not isinstance(inputs[k], bool)]
        if not undecided:
            return function(*inputs)
        position = undecided[0]
        flag = inputs[position]
        branches = []
        for assumed in (True, False):
            branch_inputs = [*inputs[:position], assumed, *inputs[position + 1 :]]
            if self.protects_gradients:
                takes_branch = flag if assumed else ~flag
                branch_inputs = self.ones_where_unused(takes_branch, row, branch_inputs)
            branches.append(self.branch_on_flags(row, function, branch_inputs))
        return [self.where(flag, if_true, if_false) for if_true, if_false in zip(*branches)]

    def affine_scan(
        self,
        row: RowFunction,
        inputs: Sequence[Vector],
        is_last: Vector,
        distances: Sequence[int],
        incoming: Sequence[Vector] | None = None,
    ) -> tuple[Sequence[Vector], list[Vector]]:
        """Every row's outputs, and the carries that it hands on. The row function must be affine.

        Args:
            is_last: True where the data stops, so that the row's carries start from 0.
            distances: The distance to a row's neighbour in time, then twice that, and so on.
            incoming: If the vectors are one block of a longer scan, the carries that enter it.
        """
        received: list[Vector] = []
        handed_on: list[Vector] = []
        for carry in range(row.carries):  # In order, since a carry may use the earlier ones.
            affine_map = partial(_affine_map, row, carry)
            offset, slope, is_cut = self.branch_on_flags(row, affine_map, [*inputs, *received])
            entering = incoming[carry] if incoming else None
            if is_cut is not True:
                is_cut = self.where(is_last, True, is_cut)
                offset = self.solve_recursion(offset, slope, is_cut, distances, entering)
            handed_on.append(offset)
            from_neighbour = self.shifted(offset, distances[0], 0 if entering is None else entering)
            received.append(self.where(is_last, 0, from_neighbour))
        if row.output_is_last_carry:
            return handed_on[-1:], handed_on
        results = self.branch_on_flags(row, row.function, [*inputs, *received])
        return results[: row.outputs], handed_on

    def solve_recursion(
        self,
        offset: Vector,
        slope: Vector,
        is_cut: Vector,
        distances: Sequence[int],
        entering: Vector | None,
    ) -> Vector:
        """Solve `x = offset if is_cut else offset + slope * (the neighbour's x)` for all rows.

        A cut is a selection and not a slope of 0, which would let a NaN into the next episode.
        """
        for distance in distances:
            far_offset = self.shifted(offset, distance, 0)
            far_slope = self.shifted(slope, distance, 1)
            if self.protects_gradients:
                far_offset = self.where(is_cut, 0, far_offset)
                far_slope = self.where(is_cut, 0, far_slope)
            offset = self.where(is_cut, offset, offset + slope * far_offset)
            slope = slope * far_slope
            is_cut = self.where(is_cut, True, self.shifted(is_cut, distance, False))
        if entering is None:
            return offset
        return self.where(is_cut, offset, offset + slope * entering)


def _affine_map(row: RowFunction, carry: int, *known: Vector) -> tuple[Vector, Vector, bool]:
    """(offset, slope, is_cut) for one carry. It is cut if the new value ignores the old one."""
    offset, slope = offset_and_slope(row.in_terms_of_next_carry(known)[row.outputs + carry])
    if is_absent(slope):
        return offset, None, True
    return offset, slope, False
