"""Compares the actor's objective with `tdref.ppo_loss`, once its advantages are known.

After the actor's first step in a round, the recorder changes the policy in some states. Those rows
have a ratio ρ = π / π_old on either side of each of PPO's bounds. The other rows show how each
update scales and shifts its advantages A. PPO gives a row the weight ρ·A, or 0 where it is clipped.
A2C and REINFORCE have no ratio, and give every row the weight A.
"""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import Hypothesis
from tdref.oracle.diagnose.report import number, told_apart
from tdref.oracle.diagnose.search import hypotheses
from tdref.oracle.references import REFERENCES
from tdref.oracle.watch.judge.comparisons import FITTED_NUMBERS_PER_UPDATE
from tdref.oracle.watch.judge.expected_targets import NO_FAULT
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.policy_rows import PolicyRows, read_policy_rows
from tdref.oracle.watch.judge.steps import Flags
from tdref.oracle.watch.planted import Floats

_PPO_LOSS = REFERENCES["ppo_loss"]
_FAULTS = (
    *("ratio-not-exponentiated", "clip-around-zero", "max-instead-of-min", "ratio-not-clipped"),
    *("clip-without-min", "min-before-advantage"),
)
Clips = tuple[float, float]  # How far the ratio may fall below 1, and how far it may rise above.

_RELATIVE_TOLERANCE = 2e-3
_SMALLEST_ADVANTAGE = 0.05  # Relative to the update's others. A smaller one has no certain sign.
_MARGIN_AT_BOUNDS = 0.03  # A schedule may move the bounds by this much while tdref watches.
_LARGEST_RATIO = 1.9  # Dual-clip PPO has a third bound, at 2 or more.
_FEWEST_STEPS = 2  # Beyond each bound, with each sign of the advantage.
_NEGLIGIBLE_ENTROPY_WEIGHT = 1e-4  # Relative to the size of the advantages.
_USUAL_CLIP, _BEYOND_USUAL_CLIP = 0.2, 0.25
_STEPS_FOR_BOTH_SIGNS = 12  # Among this many, each sign occurs twice in all but 1 run in 150.
_USUAL_CLIPS = np.arange(5, 51) / 100


def judge_ratios(findings: Findings, policy: PolicyRows, estimates: Floats, sign: int) -> None:
    """`estimates` are the advantages before scaling. The weights follow `sign` times them."""
    records = findings.policy_records
    objective = _Objective(policy, estimates)
    if sign < 0:
        is_inverted = objective.has_changed_rows and objective.is_times(-1 / objective.ratios, 0)
        findings.add_fault("ratio-inverted" if is_inverted else "actor-gradient-reversed", records)
        return
    if objective.penalises_entropy or any(record.entropy_slope > 0 for record in records):
        findings.add_fault("entropy-penalized", records)
    if records[0].log_ratios is None:
        findings.add_not_covered("PPO's ratio and its clipping")
    elif objective.has_changed_rows or objective.has_masked_rows:
        _judge_objective(findings, objective)
    elif np.isfinite(policy.clipped_ratios).any():
        findings.add_not_covered("PPO's clipping, since every ratio was 1")


def has_few_changed_rows(findings: Findings) -> bool:
    """Whether some bound of PPO's is likely to lack rows with one sign of the advantage."""
    if not findings.policy_records:
        return False
    policy = read_policy_rows(findings)
    ratios = np.exp(policy.log_ratios)
    counts = [
        len(np.unique(policy.rows.steps[side]))
        for side in (ratios < 1 - _BEYOND_USUAL_CLIP, ratios > 1 + _BEYOND_USUAL_CLIP)
    ]
    return bool(policy.log_ratios.any()) and min(counts) < _STEPS_FOR_BOTH_SIGNS


class _Objective:
    """The rows whose advantage is known. In each update, the advantages have a size of about 1."""

    def __init__(self, policy: PolicyRows, estimates: Floats) -> None:
        rows = policy.rows
        advantages, weights = np.full((2, len(rows)), np.nan)
        entropy_slopes = []
        columns = np.stack([estimates, np.ones(len(rows)), rows.entropy_weights], axis=1)
        for update in np.unique(rows.updates):
            members = (rows.updates == update) & np.isfinite(estimates)
            shown = members & policy.shows_advantage
            if shown.sum() <= FITTED_NUMBERS_PER_UPDATE:
                continue
            scale, shift, entropy_slope = np.linalg.lstsq(columns[shown], rows.values[shown], None)[
                0
            ]
            # With a negative scale, the weights are the negatives of the advantages.
            fitted = np.sign(scale) * (scale * estimates[members] + shift)
            size = abs(fitted).mean()
            advantages[members] = fitted / size
            weights[members] = (rows.values - entropy_slope * rows.entropy_weights)[members] / size
            entropy_slopes.append(entropy_slope / size)

        is_used = (abs(advantages) > _SMALLEST_ADVANTAGE) & (
            policy.log_ratios < np.log(_LARGEST_RATIO)
        )
        self.steps, self.ratios = rows.steps[is_used], np.exp(policy.log_ratios[is_used])
        self.advantages, self.weights = advantages[is_used], weights[is_used]
        self.penalises_entropy = min(entropy_slopes, default=0) > _NEGLIGIBLE_ENTROPY_WEIGHT
        self.has_changed_rows = bool((self.ratios != 1).any())
        self._is_zero = self._equals(np.zeros(len(self.steps)))
        self.has_masked_rows = bool((self._is_zero & (self.ratios == 1)).any())

    def is_times(self, *factors: Floats | float) -> bool:
        """Whether each weight is its advantage times one of these factors."""
        return bool(np.any([self._equals(f * self.advantages) for f in factors], axis=0).all())

    def expected(self, clips: Clips, hypothesis: Hypothesis = NO_FAULT) -> Floats:
        old_log_probs = np.full((len(self.steps), 1), -1.0)
        rows = {
            "log_probs": old_log_probs + np.log(self.ratios)[:, None],
            "old_log_probs": old_log_probs,
            "advantages": self.advantages[:, None],
        }
        scalars = {"clip": clips[0], "clip_high": clips[1], "average": "tokens"}
        plan = hypothesis.applied_to(_PPO_LOSS.plan(Case(rows, scalars, {})))
        return -len(self.steps) * _PPO_LOSS.evaluate(plan)["loss"][:, 0]

    def wrong(self, clips: Clips, hypothesis: Hypothesis = NO_FAULT) -> Flags:
        distances = np.minimum(abs(self.ratios - 1 + clips[0]), abs(self.ratios - 1 - clips[1]))
        return ~self._equals(self.expected(clips, hypothesis)) & (distances > _MARGIN_AT_BOUNDS)

    def wrong_unless_masked(self, clips: Clips) -> Flags:
        return self.wrong(clips) & ~(self._is_zero & self.has_masked_rows)

    def covers(self, clips: Clips) -> bool:
        below = self.ratios < 1 - clips[0] - _MARGIN_AT_BOUNDS
        above = self.ratios > 1 + clips[1] + _MARGIN_AT_BOUNDS
        signs = (self.advantages > 0, self.advantages < 0)
        corners = (side & sign for side in (below, above) for sign in signs)
        return all(len(np.unique(self.steps[rows])) >= _FEWEST_STEPS for rows in corners)

    def _equals(self, expected: Floats) -> Flags:
        return abs(self.weights - expected) <= _RELATIVE_TOLERANCE * (1 + abs(expected))


def _judge_objective(findings: Findings, objective: _Objective) -> None:
    named = [(clip, clip) for clip in findings.hyperparameters.ratio_clips()]
    for clips in named:
        if _name_fault(findings, objective, clips):
            return
    if objective.is_times(1, 0) and (objective.has_masked_rows or objective.is_times(1)):
        if named and objective.has_changed_rows:
            findings.add_doubt(
                "The script holds a clip range, and trains its actor several times on a rollout. "
                "But the actor's loss has no ratio π / π_old.",
                "If the script is meant to be PPO, use `ratio = exp(log_probs - old_log_probs)`.\n"
                "Otherwise remove the unused clip range.",
            )
        return
    for clips in _possible_clips(findings, named):
        if not objective.wrong_unless_masked(clips).any() and objective.covers(clips):
            bounds = f"{number(1 - clips[0], 3)}, {number(1 + clips[1], 3)}"
            findings.add_target(f"       in PPO's objective min(ρ·A, clip(ρ, {bounds})·A)")
            return
    usual = named[0] if named else (_USUAL_CLIP, _USUAL_CLIP)
    if not objective.covers(usual):
        findings.need_more_training("Too few rows had a ratio beyond each of PPO's bounds.")
    elif named or not _name_fault(findings, objective, usual):
        _report_unknown_objective(findings, objective, usual, has_named_clip=bool(named))


def _possible_clips(findings: Findings, named: list[Clips]) -> Iterator[Clips]:
    """Likeliest first. Unequal bounds must both be numbers that the script holds."""
    held = {round(abs(x - 1) if x > 0.5 else x, 6) for x in findings.hyperparameters.all_numbers()}
    clips = sorted(held & {*_USUAL_CLIPS.tolist()} | {clip for clip, _ in named})
    yield from named
    yield from ((clip, clip) for clip in clips)
    yield from permutations([clip for clip, _ in named] if len(named) > 1 else clips, 2)
    if not named:
        yield from ((clip, clip) for clip in _USUAL_CLIPS.tolist())


def _name_fault(findings: Findings, objective: _Objective, clips: Clips) -> bool:
    is_wrong = objective.wrong(clips)
    if len(np.unique(objective.steps[is_wrong])) < 2 * _FEWEST_STEPS:
        return False
    candidates = (each for name in _FAULTS for each in hypotheses([_PPO_LOSS.faults[name]]))
    names = {h.names[0] for h in candidates if not objective.wrong(clips, h).any()}
    if len(names) != 1 or not (objective.covers(clips) or objective.has_masked_rows):
        return False
    known = findings.hyperparameters
    # A script that bounds its steps by a KL divergence needs no clipping.
    if names == {"ratio-not-clipped"} and (known.has_kl_penalty() or not known.ratio_clips()):
        return False
    if objective.has_masked_rows and not known.ratio_clips():
        return False  # It may train on the positive advantages alone, on purpose.
    findings.add_fault(names.pop(), findings.policy_records, _example(findings, objective, clips))
    return True


def _report_unknown_objective(
    findings: Findings, objective: _Objective, clips: Clips, has_named_clip: bool
) -> None:
    records, ratios = findings.policy_records, objective.ratios
    if objective.is_times(ratios):
        findings.add_target("       in the objective ρ·A, with no clipping")
        if has_named_clip:
            findings.add_doubt(
                "The script holds a clip range, but the actor's loss does not clip its ratio.",
                "If the script is meant to be PPO, use the clipped term in its loss. If it bounds\n"
                "its steps in another way, remove the unused clip range.",
            )
    elif has_named_clip and objective.is_times(ratios, 0) and not objective.has_masked_rows:
        findings.add_difference(
            "The actor's loss clips other rows than PPO's does.",
            "minimise `-min(ratio * A, clamp(ratio, 1 - clip, 1 + clip) * A)`",
            records,
            _example(findings, objective, clips),
        )
    else:
        findings.add_doubt(
            f"Once the policy has changed, the loss at {records[0].line} is not PPO's clipped loss "
            "or the plain policy gradient. This may be a bug, or a variant such as a KL penalty.",
            "Test the loss function with `tdref check FILE:FUNCTION --against ppo_loss`.",
        )


def _example(findings: Findings, objective: _Objective, clips: Clips) -> str:
    expected = objective.expected(clips)
    row = np.where(objective.wrong(clips), abs(expected - objective.weights), 0).argmax()
    expected_text, got_text = told_apart(round(expected[row], 3), round(objective.weights[row], 3))
    return (
        f"{findings.steps.describe(objective.steps[row])}, with a ratio of "
        f"{number(objective.ratios[row], 3)} and an advantage of "
        f"{number(objective.advantages[row], 3)}\n"
        f"  expected its log-probability to have the weight  {expected_text}\n"
        f"  the loss gives it                                {got_text}"
    )
