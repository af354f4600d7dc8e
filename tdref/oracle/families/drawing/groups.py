"""Test cases for GRPO and RLOO: scores, and for each score the id of its group (its prompt).

The groups are as irregular as the function can know of. If it takes `groups`, the ids are
unsorted and the sizes uneven. If it takes `group_size`, each group is a block of that size. If it
takes neither, each column is one group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import Case
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import MEDIUM_STEPS, Outline, Outliner
from tdref.oracle.families.drawing.scope import Scope

EPS_NOT_COVERED = "which ε it uses, from 0 to 1e-4"
_USUAL_GROUP_SIZES = (4, 8, 16)
_LARGEST_BLOCK = 64
_FEWEST_BLOCKS = 3  # With a fixed group size, a case has this many groups if it can.
_ID_SPACING = 7  # Ids are labels, so they need not be consecutive.


class GroupCases(CaseGenerator):
    reported_separately = ("ddof", "eps")

    @property
    def takes_column_as_group(self) -> bool:
        return self.scope.stated.isdisjoint(("groups", "group_size"))

    def standard_outlines(self, outliner: Outliner) -> Iterator[Outline]:
        outlines = list(outliner.standard())
        # Whether the mean of equal scores is rounded depends on their number, so try many.
        for steps in (MEDIUM_STEPS, *range(3, 17)):
            outlines.append(Outline(np.zeros((steps, 1), int), style="constant"))
        # These lengths can be split into equal groups in many ways.
        for steps in (6, 12, 48):
            outlines.append(Outline(np.zeros((steps, 1), int), style="ties"))
            outlines.append(Outline(np.zeros((steps, 1), int), style="normal"))
        return iter(sorted(outlines, key=lambda outline: len(outline.ends) > 4))  # Short first.

    def adapt_outline(self, outline: Outline) -> Outline:
        """With a fixed group size, make the length a multiple of it."""
        size = self.scope.fixed.get("group_size")
        if size is None:
            return outline
        steps, columns = outline.ends.shape
        groups = max(steps // size, min(steps, _FEWEST_BLOCKS))
        return outline._replace(ends=np.zeros((size * groups, columns), int))

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name != "groups":
            return super().draw_array(name, shape, sizes, outline, numbers)
        steps, rng = shape[0], numbers.rng
        is_one_group = outline.style in ("constant", "single one")
        if "group_size" in self.scope.stated:
            divisors = [size for size in range(2, _LARGEST_BLOCK + 1) if steps % size == 0]
            size = steps if is_one_group else rng.choice(divisors or [steps])
            ids = _ids_in_blocks(shape, self.scope.fixed.get("group_size", size))
            return rng.permuted(ids, axis=0) if "groups" in self.scope.asked else ids
        if is_one_group or not self.scope.sees("groups"):
            return _ids_in_blocks(shape, steps)
        mean_size = rng.choice([1.5, 3, 3, 16 if steps > 32 else 2])
        return _ID_SPACING * rng.integers(1 + steps // mean_size, size=shape)

    def constrain(self, case: Case) -> Case | None:
        scope, steps = self.scope, case.shape[0]
        if scope.sees("groups") and "group_size" not in scope.stated:
            return case
        size = case.raw("group_size") if "group_size" in scope.asked else steps
        size = scope.fixed.get("group_size", size)
        if size < 2 or steps % size:
            return None
        if "groups" not in scope.asked:
            return case.with_rows(groups=_ids_in_blocks(case.shape, size))
        return case if (_group_sizes(case) == size).all() else None

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        """A function that is told nothing of the groups may have their size built in."""
        if self.takes_column_as_group:
            for size in _USUAL_GROUP_SIZES:
                fixed = {**self.scope.fixed, "group_size": size}
                yield f'with fixed={{"group_size": {size}}}', replace(self.scope, fixed=fixed)

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        if not self.scope.sees("groups"):
            yield "groups that are unsorted, uneven or of one, since the function takes no `groups`"
        elif "group_size" in self.scope.stated:
            yield "uneven groups, since `group_size` says that there are none"
        if "group_size" not in self.scope.fixed:
            yield f"groups of more than {max(_group_sizes(case).max() for case in cases):,}"
        yield "scores that are left out of their group"
        if cases[0].scalars.get("scale"):
            yield EPS_NOT_COVERED


def _group_sizes(case: Case) -> NDArray[np.int_]:
    return np.unique(case.rows["groups"], return_counts=True)[1]


def _ids_in_blocks(shape: Shape, size: int) -> NDArray[np.int_]:
    """Ids that change after every `size` scores, down one column and then down the next."""
    steps, columns = shape
    return (np.arange(steps * columns) // size).reshape(columns, steps).T
