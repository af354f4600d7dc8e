"""Generates test inputs of token sequences, where `mask` is true for the tokens that count.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). The masked tokens are padding at a sequence's sides, or gaps inside it,
such as a tool's output. In a *packed* case, several sequences lie in one column, and flags mark the
last token of each. Arrays are [token, column].

The hooks of `CaseGenerator` are overridden here: an `Outline` is a case's shape and settings before
its numbers are drawn, `constrain` edits a case until it has only one right answer, and
`family_not_covered` lists for the report what was not tested. `scope.asked` holds the names of the
inputs that the user's function takes. A *view* is such an input, which may be computed from others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.case import FLAGS, Case
from tdref.oracle.families.drawing import coverage
from tdref.oracle.families.drawing.episodes import flags_of, one_critic_only
from tdref.oracle.families.drawing.generator import CaseGenerator
from tdref.oracle.families.drawing.numbers import Numbers, Shape
from tdref.oracle.families.drawing.outlines import ALL_ENDS, GOES_ON, TERMINATED, TRUNCATED, Outline
from tdref.oracle.families.drawing.scope import CRITIC_VIEWS, MASKS, Scope

Flags = NDArray[np.bool_]

_SINGLE_COLUMN_VIEWS = {"cu_seqlens", "seq_lens"}  # They describe one packed column.
_BOUNDARY_VIEWS = {*_SINGLE_COLUMN_VIEWS, "position_ids"}
PACKING_VIEWS = {"terminated", "truncated", "dones", *_BOUNDARY_VIEWS}
_GAP_CHANCE = 0.3  # For each token of a packed case.
_EMPTY_SEQUENCE_CHANCE = 0.3  # That one sequence of a batch has no kept token.


class MaskedCases(CaseGenerator):
    """One sequence in each column. Where an outline has an episode end, the token is masked."""

    reported_separately: ClassVar[tuple[str, ...]] = ("mask",)

    def end_kinds(self) -> tuple[int, ...]:
        return (GOES_ON, TERMINATED) if self.scope.sees("mask") else (GOES_ON,)

    @property
    def normalized_source(self) -> str:
        return "advantages"

    def draw_array(
        self, name: str, shape: Shape, sizes: dict[str, int], outline: Outline, numbers: Numbers
    ) -> NDArray:
        if name != "mask":
            return super().draw_array(name, shape, sizes, outline, numbers)
        masked, rng = self.draw_masked_tokens(outline, numbers.rng), numbers.rng
        steps, columns = shape
        if outline.style == "sparse" and masked.any():
            # Keep only the second and seventh eighth: padding on both sides, and one long gap.
            eighth = 8 * np.arange(steps) // steps
            masked[:, 0] = (eighth != 1) & (eighth != 6)
        if columns > 2 and masked.any() and rng.random() < _EMPTY_SEQUENCE_CHANCE:
            masked[:, rng.integers(columns)] = True
        return ~masked

    def draw_masked_tokens(self, outline: Outline, rng: np.random.Generator) -> Flags:
        return outline.ends != GOES_ON

    def constrain(self, case: Case) -> Case | None:
        if "mask" in case.rows:
            mask = case.rows["mask"]
            if self.scope.masks != "gaps":
                mask = _without_gaps(mask, self.sequence_ends(case), self.scope.masks)
            if self.scope.is_batched and not mask.any():
                return None  # One sequence may keep no token, but a whole batch never does.
            case = case.with_rows(mask=mask)
        return super().constrain(case)

    def sequence_ends(self, case: Case) -> Flags:
        """True at the last token of each sequence."""
        ends = np.zeros(case.shape, bool)
        ends[-1] = True
        return ends

    def narrower_scopes(self) -> Iterator[tuple[str, Scope]]:
        if "mask" not in self.scope.asked or self.scope.masks != "gaps":
            return
        for masks in MASKS[1:]:
            side = "both sides" if masks == "both" else f"the {masks}"
            condition = f'with masks="{masks}", if your masks are never more than padding on {side}'
            yield condition, replace(self.scope, masks=masks)

    def missed_ends(self) -> str | None:
        if self.scope.sees("mask"):
            return None
        return "padding and gaps, since the function takes no `mask`"

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        if "mask" not in cases[0].rows:
            return
        if longest_gap := max(map(_longest_gap, cases)):
            yield f"gaps of more than {longest_gap:,} tokens, and its results at masked tokens"
        if self.scope.masks != "gaps":
            yield f'masks other than "{self.scope.masks}"'


class TokenCases(MaskedCases):
    """For sums over tokens. Cases are packed if the function takes the ends of sequences."""

    reported_separately = ("mask", "terminated", "truncated", "next_values")

    @property
    def is_packed(self) -> bool:
        return not self.scope.asked.isdisjoint(PACKING_VIEWS)

    def end_kinds(self) -> tuple[int, ...]:
        if not self.is_packed:
            return super().end_kinds()
        can_terminate = not self.scope.asked.isdisjoint(PACKING_VIEWS - {"truncated"})
        can_truncate = self.scope.asked >= {"next_values", "truncated"}
        if can_terminate:
            return ALL_ENDS if can_truncate else (GOES_ON, TERMINATED)
        return (GOES_ON, TRUNCATED) if can_truncate else (GOES_ON,)

    def end_flags(self, outline: Outline) -> dict[str, NDArray]:
        return flags_of(outline) if self.is_packed else {}

    def needed_arrays(self) -> list[str]:
        return [name for name in super().needed_arrays() if name not in FLAGS]

    def draw_masked_tokens(self, outline: Outline, rng: np.random.Generator) -> Flags:
        if not self.is_packed:
            return super().draw_masked_tokens(outline, rng)
        chance = _GAP_CHANCE if self.scope.sees("mask") else 0
        return rng.random(outline.ends.shape) < chance

    def constrain(self, case: Case) -> Case | None:
        asked, has_flags = self.scope.asked, "terminated" in case.rows
        if asked & _SINGLE_COLUMN_VIEWS:
            case = case.with_columns([0])
        if has_flags and not asked & _BOUNDARY_VIEWS:
            # Trainers differ on whether a flag on a masked token counts, so none lies there.
            case = case.with_rows(mask=case.rows["mask"] | case.raw("dones"))
        if self._has_hidden_critic(case):
            case = case.with_rows(values=np.zeros(case.shape))
        return super().constrain(case.coherent() if has_flags else case)

    def _has_hidden_critic(self, case: Case) -> bool:
        return "values" in case.rows and not self.scope.sees(*CRITIC_VIEWS)

    def sequence_ends(self, case: Case) -> Flags:
        ends = super().sequence_ends(case)
        return ends | case.raw("dones") if "terminated" in case.rows else ends

    def family_not_covered(self, cases: Sequence[Case]) -> Iterator[str]:
        yield from super().family_not_covered(cases)
        if "terminated" in cases[0].rows:
            yield from coverage.beyond_episodes(cases)
        elif "terminated" in self.reference.parameters:
            yield "packed sequences, since the function takes no `terminated` or `cu_seqlens`"
        if self._has_hidden_critic(cases[0]):
            yield "a critic other than 0, since the function takes no `values`"
        yield from one_critic_only(cases, self.scope.asked)


def _without_gaps(mask: Flags, ends: Flags, padded_side: str) -> Flags:
    """A mask that keeps one unbroken run of each sequence, with padding only on the given side."""
    starts = np.roll(ends, 1, 0)
    sequence = starts.cumsum(0)  # The number of each token's sequence, from 1.
    if padded_side == "left":
        mask = mask | ends
    elif padded_side == "right":
        mask = mask | starts
    else:  # A sequence with no kept token keeps its first one.
        mask = mask | (starts & ~_is_kept_here_or_later(mask, sequence))
    is_kept_here_or_earlier = np.maximum.accumulate(sequence * mask) == sequence
    return is_kept_here_or_earlier & _is_kept_here_or_later(mask, sequence)


def _is_kept_here_or_later(mask: Flags, sequence: NDArray[np.int_]) -> Flags:
    sequence_of_next_kept = np.minimum.accumulate(np.where(mask, sequence, np.inf)[::-1])[::-1]
    return sequence_of_next_kept == sequence


def _longest_gap(case: Case) -> int:
    kept_positions = np.flatnonzero(case.rows["mask"][:, 0])
    return int(np.diff(kept_positions).max(initial=1)) - 1
