"""Generates test inputs for GRPO and RLOO: scores, and the id of each score's group (its prompt).

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). The groups are as irregular as the function can know of. If it takes
`groups`, the ids are unsorted and the sizes uneven. If it takes `group_size`, each group is a block
of that size. If it takes neither, each column is one group.

The hooks of `CaseGenerator` are overridden here: an `Outline` is a case's shape and settings before
its numbers are drawn, `constrain` edits a case until it has only one right answer, and
`family_not_covered` lists for the report what was not tested. `scope.asked` holds the names of the
inputs that the user's function takes. `scope.fixed` holds those that the user keeps at one value,
and `scope.stated` holds both.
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
_FIRST_STEPS = 4  # Cases up to this length run first, so that the first failure is easy to read.
_COUNTS_OF_EQUAL_SCORES = (MEDIUM_STEPS, *range(3, 17))  # Only some give a rounded mean.
_DIVISIBLE_LENGTHS = (6, 12, 48)  # These can be split into equal groups in many ways.
# The mean sizes of uneven groups. Small ones often leave a score alone in its group.
_MEAN_SIZES, _MEAN_SIZES_IN_LONG_CASES = (1.5, 3, 3, 2), (1.5, 3, 3, 16)
_LONG_CASE = 32  # With more scores than this, there is room for two groups of 16.


class GroupCases(CaseGenerator):
    reported_separately = ("ddof", "eps")

    @property
    def takes_column_as_group(self) -> bool:
        return self.scope.stated.isdisjoint(("groups", "group_size"))

    def standard_outlines(self, outliner: Outliner) -> Iterator[Outline]:
        outlines = list(outliner.standard())
        for steps in _COUNTS_OF_EQUAL_SCORES:
            outlines.append(Outline(np.zeros((steps, 1), int), style="constant"))
        for steps in _DIVISIBLE_LENGTHS:
            outlines.append(Outline(np.zeros((steps, 1), int), style="ties"))
            outlines.append(Outline(np.zeros((steps, 1), int), style="normal"))
        return iter(sorted(outlines, key=lambda outline: len(outline.ends) > _FIRST_STEPS))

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
        mean_size = rng.choice(_MEAN_SIZES_IN_LONG_CASES if steps > _LONG_CASE else _MEAN_SIZES)
        return _ID_SPACING * rng.integers(1 + steps // mean_size, size=shape)

    def constrain(self, case: Case) -> Case | None:
        """Keep to groups of one size, unless the function can know of others."""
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
