"""PPO's clipped loss: its named faults, and the gradient that each one gives.

The loss is compared by its gradient in `log_probs`. By the chain rule, one sample's entry is

    − (its weight in the mean) · (∂objective / ∂ratio) · (∂ratio / ∂log_prob).

`PolicyLoss.evaluate` calls each part that can go wrong through `plan.run`, so that a fault can
replace that part (see `tdref.oracle.plan`). Arrays are [token, sequence].
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.oracle.case import Case, Input
from tdref.oracle.diagnose.hypotheses import Fault, by_name, forms, replacing
from tdref.oracle.families import losses
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.policies import RATIO_VIEWS, PolicyCases, clips, is_near
from tdref.oracle.families.gradients import Loss, backward
from tdref.oracle.form import Form, read_output
from tdref.oracle.plan import Plan

# Normalising advantages whose standard deviation is below this, or below this share of their size,
# gives a result that depends on the code's own ε and on rounding.
_LEAST_SPREAD = 1 / 16
_SMALLEST_DIVISOR = 2**-10  # For a fault that divides by a log-probability.


class Ratios(NamedTuple):
    values: NDArray
    derivatives: NDArray  # In the log-probability.


class Bounds(NamedTuple):
    low: float
    high: float

    def contain(self, numbers: NDArray) -> NDArray:
        return (self.low <= numbers) & (numbers <= self.high)


def _ratios(plan: Plan) -> Ratios:
    ratios = plan.case.raw("ratios")
    return Ratios(ratios, ratios)


def _bounds(plan: Plan) -> Bounds:
    clip, clip_high = clips(plan.case)
    return Bounds(1 - clip, 1 + clip_high)


def _advantages(plan: Plan) -> NDArray:
    return plan.case.rows["advantages"]


def _has_slope(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    """Where the objective's slope in the ratio is the advantage. Elsewhere it is 0."""
    return np.where(advantages > 0, ratios <= bounds.high, ratios >= bounds.low)


def _slopes(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    return advantages * plan.run(_has_slope, ratios, advantages, bounds)


def _clipped_numbers(plan: Plan, ratios: NDArray, advantages: NDArray) -> NDArray:
    """What the code compares with its bounds."""
    return ratios


def _kept(plan: Plan) -> NDArray:
    """1 for the tokens that are summed, and otherwise 0."""
    return plan.case.rows.get("mask", np.ones(plan.case.shape, bool)).astype(int)


def _average(plan: Plan) -> str:
    return plan.case.scalars["average"]


def _divisors(plan: Plan, kept: NDArray) -> NDArray | int:
    if plan.run(_average) == "tokens":
        return int(kept.sum())
    return kept.sum(0) * kept.shape[1]


def _sign(plan: Plan) -> int:
    return -1  # A loss is minimised.


def _steps_if_unmasked(case: Case) -> float:
    return 1 if "mask" in case.rows else case.shape[0]


def _sequences_if_averaged(case: Case) -> float:
    divides_by_kept_tokens = "mask" in case.rows and case.scalars["average"] == "tokens"
    return 1 if divides_by_kept_tokens else case.shape[1]


class PolicyLoss(Loss):
    generator_class = PolicyCases
    layouts = ("T", "BT", "T1")
    trained = ("log_probs", *RATIO_VIEWS)
    allows_partial_names = False  # Any wrong clip gives gradients of 0, which many faults predict.
    # With a mask, a sum over tokens weights batches by their lengths, so it is not a mere factor.
    scale_factors: ClassVar[Mapping[str, Callable[[Case], float]]] = {
        "summed over the samples": _steps_if_unmasked,
        "summed over the sequences": _sequences_if_averaged,
    }

    @property
    def has_exact_cases(self) -> bool:
        return False  # An exponential is rounded in every dtype.

    @property
    def differentiated_inputs(self) -> tuple[str, ...]:
        return self.trained

    def default_layout(self, asked: Collection[str]) -> str:
        """The ways to average differ only on a batch of sequences."""
        return "BT" if "mask" in asked or "average" in asked else "T"

    def expected(self, case: Case) -> Outputs:
        if case.form.array == "jax":  # Torch, which differentiates the reference, may be missing.
            return {"loss": self.evaluate(self.plan(case))["loss"]}
        case = replace(case, form=Form("BT", "torch", "float64", with_gradient=("log_probs",)))
        arguments = {name: case.view(name) for name in self.arguments(case)}
        return {"loss": self.read(self.function(**arguments), arguments, case)}

    def evaluate(self, plan: Plan) -> Outputs:
        ratios, advantages, bounds = plan.run(_ratios), plan.run(_advantages), plan.run(_bounds)
        slopes, kept = plan.run(_slopes, ratios.values, advantages, bounds), plan.run(_kept)
        gradient = plan.run(_sign) * kept * slopes * ratios.derivatives / plan.run(_divisors, kept)
        clipped = plan.run(_clipped_numbers, ratios.values, advantages)
        # A fault gives NaN where it cannot predict the code's result.
        is_sure = ~is_near(clipped, bounds, plan.case) & (gradient == gradient)
        return {"loss": np.where(gradient == gradient, gradient, 0), "sure": is_sure}

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        """The gradient in `log_probs`, summed over each input that is computed from them."""
        names = [name for name in self.trained if name in arguments]
        gradients = backward(result, [arguments[name] for name in names])
        total = np.zeros(case.shape)
        for name, gradient in zip(names, gradients, strict=True):
            if gradient is not None:
                gradient = case.form.time_major(read_output(gradient))
                total += gradient * case.raw("ratios") if name == "ratios" else gradient
        return total

    def inputs(self, case: Case) -> dict[str, Input]:
        """Test vectors hold ratios in place of log-probabilities, since no exponential is exact."""
        inputs = super().inputs(case)
        del inputs["log_probs"], inputs["old_log_probs"]
        return {"ratios": _ratios_in_float32(case)[:, 0], **inputs}

    def exact(self, case: Case) -> Outputs:
        ratios = np.vectorize(Fraction, otypes=[object])(_ratios_in_float32(case))
        plan = self.plan(case).with_stage(_ratios, lambda plan: Ratios(ratios, ratios))
        return {"gradient": self.evaluate(plan)["loss"][:, 0]}

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        return f"∂loss/∂log_probs{list(case.form.index(*index))}"

    def error_growth(self, case: Case, has_fault: bool) -> float:
        return 4  # An exponential multiplies its argument's rounding error by up to 3 here.

    def rounded_size(self, case: Case, magnitude: float) -> float:
        """The largest gradient that a sample would have without clipping."""
        plan = Plan(case)
        kept = _kept(plan)
        unclipped = kept * case.raw("ratios") * _advantages(plan) / _divisors(plan, kept)
        return float(abs(unclipped).max())

    def unread_entries(self, case: Case) -> dict[str, NDArray]:
        return {"log_probs": ~case.rows["mask"]} if "mask" in case.rows else {}


def _ratios_in_float32(case: Case) -> NDArray:
    return np.exp(case.raw("log_ratios").astype(float)).astype(np.float32).astype(float)


# Wrong ratios.


def _log_ratios(plan: Plan) -> Ratios:
    return Ratios(plan.case.raw("log_ratios"), np.ones(plan.case.shape))


def _quotients_of_logs(plan: Plan) -> Ratios:
    old = plan.case.rows["old_log_probs"]
    old = np.where(abs(old) < _SMALLEST_DIVISOR, np.nan, old)
    return Ratios(plan.case.rows["log_probs"] / old, 1 / old)


def _inverted_ratios(plan: Plan) -> Ratios:
    ratios = 1 / plan.case.raw("ratios")
    return Ratios(ratios, -ratios)


def _constant_ratios(plan: Plan) -> Ratios:
    return Ratios(np.ones(plan.case.shape), np.zeros(plan.case.shape))


_FIX_THE_RATIO = "compute `ratio = exp(log_probs - old_log_probs)`"
_OF_RATIOS = (
    Fault(
        "ratio-not-exponentiated",
        "the ratio is the difference of the log-probabilities, with no `exp`, so it starts at 0 "
        "instead of at 1",
        _FIX_THE_RATIO,
        replacing(_ratios, _log_ratios),
    ),
    Fault(
        "ratio-of-log-probs",
        "the log-probabilities are divided, instead of the probabilities",
        _FIX_THE_RATIO,
        replacing(_ratios, _quotients_of_logs),
    ),
    Fault(
        "ratio-inverted",
        "the ratio is π_old / π, so actions with a positive advantage become less likely",
        _FIX_THE_RATIO,
        replacing(_ratios, _inverted_ratios),
    ),
    Fault(
        "policy-gradient-zero",
        "the loss's gradient in `log_probs` is always 0, as it is when the old log-probabilities "
        "are the new ones and are not detached",
        "subtract the log-probabilities that were stored in the rollout, or `log_probs.detach()`",
        replacing(_ratios, _constant_ratios),
    ),
)


# Wrong bounds.


def _with_bounds(bounds_of: Callable[[float, float], Bounds]) -> tuple[Callable[[Plan], Plan], ...]:
    """A form whose bounds are `bounds_of(clip, clip_high)`."""
    return replacing(_bounds, lambda plan: bounds_of(*clips(plan.case)))


_FIX_THE_BOUNDS = "clip the ratio between `1 - clip` and `1 + clip_high`, which is usually `clip`"
_OF_BOUNDS = (
    Fault(
        "clip-around-zero",
        "the ratio is clipped to ±clip instead of to 1 ± clip, so even a ratio of 1 is clipped",
        _FIX_THE_BOUNDS,
        _with_bounds(lambda clip, clip_high: Bounds(-clip, clip_high)),
    ),
    Fault(
        "log-ratio-clipped",
        "the log of the ratio is clipped to ±clip, so the bounds are exp(±clip), not 1 ± clip",
        _FIX_THE_BOUNDS,
        _with_bounds(lambda clip, clip_high: Bounds(np.exp(-clip), np.exp(clip_high))),
    ),
    Fault(
        "clip-high-ignored",
        "the upper bound uses `clip` although `clip_high` is given",
        _FIX_THE_BOUNDS,
        _with_bounds(lambda clip, clip_high: Bounds(1 - clip, 1 + clip)),
    ),
    Fault(
        "clip-bounds-swapped",
        "the lower bound uses `clip_high`, and the upper bound uses `clip`",
        _FIX_THE_BOUNDS,
        _with_bounds(lambda clip, clip_high: Bounds(1 - clip_high, 1 + clip)),
    ),
)


# Wrong objectives.


def _slope_of_maximum(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    return _has_slope(plan, ratios, -advantages, bounds)


def _always(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    return np.ones(ratios.shape, bool)


def _inside_bounds(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    return bounds.contain(ratios)


def _below_high(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
    return ratios <= bounds.high


def _clip_the_product(plan: Plan) -> Plan:
    def has_slope(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
        return ratios * advantages <= bounds.high

    plan = plan.with_stage(_clipped_numbers, lambda plan, ratios, advantages: ratios * advantages)
    return plan.with_stage(_has_slope, has_slope)


def _dual_clip(plan: Plan, limit: float) -> Plan:
    original = plan.stage(_slopes)

    def slopes(plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds) -> NDArray:
        is_clipped = (advantages < 0) & (ratios > limit)
        limited = np.where(is_clipped, 0, original(plan, ratios, advantages, bounds))
        return np.where(is_near(ratios, [limit], plan.case), np.nan, limited)

    return plan.with_stage(_slopes, slopes)


def _slopes_for_all_pairs(
    plan: Plan, ratios: NDArray, advantages: NDArray, bounds: Bounds
) -> NDArray:
    """Each ratio meets every advantage. Only an advantage's sign decides if it is clipped."""
    means = advantages.clip(min=0).mean(), advantages.clip(max=0).mean()
    positive, negative = (_slopes(plan, ratios, np.asarray(mean), bounds) for mean in means)
    return positive + negative


def _normalized_advantages(plan: Plan, ddof: int, eps: float) -> NDArray:
    advantages = _advantages(plan)
    counted = advantages[_kept(plan) == 1]
    if counted.std() < _LEAST_SPREAD * max(1, abs(counted).max()):
        return np.full(advantages.shape, np.nan)
    return (advantages - counted.mean()) / (counted.std(ddof=ddof) + eps)


def _normalize(plan: Plan, ddof: int, eps: float) -> Plan:
    return plan.with_stage(_advantages, partial(_normalized_advantages, ddof=ddof, eps=eps))


_FIX_THE_OBJECTIVE = "minimise `-min(ratio * advantages, clipped_ratio * advantages)`"
_OF_OBJECTIVES = (
    Fault(
        "max-instead-of-min",
        "the objective is the larger of the clipped and unclipped terms, so nothing limits a step "
        "in the advantage's direction",
        _FIX_THE_OBJECTIVE,
        replacing(_has_slope, _slope_of_maximum),
    ),
    Fault(
        "ratio-not-clipped",
        "clipping has no effect, so the policy can move any distance from the old one",
        _FIX_THE_OBJECTIVE,
        replacing(_has_slope, _always),
    ),
    Fault(
        "clip-without-min",
        "only the clipped term is used, so a ratio that has passed a bound in the wrong direction "
        "is never brought back",
        _FIX_THE_OBJECTIVE,
        replacing(_has_slope, _inside_bounds),
    ),
    Fault(
        "min-before-advantage",
        "the minimum is taken before multiplying by the advantage, so a sample with a negative "
        "advantage is clipped on the wrong side",
        _FIX_THE_OBJECTIVE,
        replacing(_has_slope, _below_high),
    ),
    Fault(
        "product-clipped",
        "the product of the ratio and the advantage is clipped, instead of the ratio",
        "clip the ratio first, and then multiply it by the advantage",
        (_clip_the_product,),
    ),
    Fault(
        "policy-loss-wrong-sign",
        "the result is the objective and not its negative, so minimising it makes the policy worse",
        "negate it, unless your optimiser maximises it",
        replacing(_sign, lambda plan: 1),
    ),
    losses.SHAPE_BROADCAST.with_forms(replacing(_slopes, _slopes_for_all_pairs)),
    Fault(
        "dual-clip",
        "a sample with a negative advantage has no gradient once its ratio is above a limit, such "
        "as 3",
        "leave that limit out, unless you intend this common variant",
        forms(_dual_clip, limit=(3, 10, 2, 5)),
    ),
    Fault(
        "advantages-normalized-in-loss",
        "the advantages are normalised inside the loss, by the mean and standard deviation of "
        "its batch",
        "use the advantages as they are given, unless you intend this common variant",
        forms(_normalize, ddof=(1, 0), eps=(1e-8, 1e-5)),
    ),
)


# Wrong means.


def _ignore_the_mask(plan: Plan, divides_by_kept: bool) -> Plan:
    plan = plan.with_stage(_kept, lambda plan: np.ones(plan.case.shape, int))
    if not divides_by_kept:
        return plan
    return plan.with_stage(_divisors, lambda plan, ones: _divisors(plan, _kept(plan)))


_FIX_THE_MEAN = "take the mean over the kept tokens: `(losses * mask).sum() / mask.sum()`"
_OF_MEANS = (
    Fault(
        "loss-ignores-mask",
        "masked tokens, such as padding and a tool's output, are trained like the others",
        _FIX_THE_MEAN,
        forms(_ignore_the_mask, divides_by_kept=(False, True)),
    ),
    Fault(
        "masked-tokens-in-denominator",
        "the sum over the kept tokens is divided by the number of all tokens, so padding makes the "
        "gradient smaller",
        f"{_FIX_THE_MEAN}, unless you intend a divisor that does not depend on the mask",
        replacing(_divisors, lambda plan, kept: kept.size),
    ),
    Fault(
        "tokens-summed",
        "the kept tokens are summed and not averaged, so longer responses give a larger gradient",
        f"{_FIX_THE_MEAN}, unless you intend a divisor that does not depend on the mask",
        replacing(_divisors, lambda plan, kept: 1, lambda plan, kept: kept.shape[1]),
    ),
    Fault(
        "averaged-by-sequence",
        "each sequence is averaged on its own first, so a token of a long response counts less "
        "than a token of a short one",
        f'{_FIX_THE_MEAN}. If you intend a mean of sequences, compare with `average="sequences"`',
        replacing(_average, lambda plan: "sequences"),
    ),
    Fault(
        "averaged-by-token",
        'all kept tokens are averaged together although `average` is "sequences", so a long '
        "response counts more than a short one",
        "take the mean of each sequence's kept tokens, and then the mean of the sequences",
        replacing(_average, lambda plan: "tokens"),
    ),
)

_FAULTS = by_name(*_OF_RATIOS, *_OF_BOUNDS, *_OF_OBJECTIVES, *_OF_MEANS)
REFERENCES = (PolicyLoss("ppo_loss", ("loss",), _FAULTS),)
