"""Losses, judged by their gradient in each action value of a one-hot network."""

import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from tdref.arrays import is_tensor
from tdref.maths.control_steps import m_step_target
from tdref.maths.steps import error
from tdref.oracle.case import Case
from tdref.oracle.diagnose.hypotheses import UNSCALED, Fault, Scale, by_name, forms, replacing
from tdref.oracle.families import ends, targets, windows
from tdref.oracle.families.base import Outputs, Reference
from tdref.oracle.form import Form, one_of, read_output
from tdref.oracle.jax_network import Gradients
from tdref.oracle.plan import Plan

# A gradient has shape [rows, 4, actions]. These are the four values on its middle axis.
_ENTRIES = ("Q(s{t}, {a})", "Q(s′{t}, {a})", "Q⁻(s{t}, {a})", "Q⁻(s′{t}, {a})")
_PLACES = {"q_values": 0, "next_q": 1, "next_target_q": 3}
_PARTS = ("reward", "flag", "value")


def _bootstrap(plan: Plan, picker: str, scorer: str) -> tuple[str, np.ndarray]:
    """Which action values score the next state, and at which action."""
    picks = plan.case.rows[picker][:, 0]
    return scorer, picks if picks.ndim == 1 else picks.argmax(-1)


def _across(plan: Plan) -> tuple[str, ...]:
    """The parts of the target that run across a grid, while the estimates run down it."""
    return ()


def _slopes(plan: Plan, errors: np.ndarray) -> np.ndarray:
    return errors


def _count(plan: Plan, grid: np.ndarray) -> int:
    return grid.size


def _is_detached(plan: Plan) -> bool:
    return True


class Loss(Reference):
    """What is judged by its gradient, and up to a scale."""

    layouts = ("T",)

    def form(self, layout: str, array: str, dtype: str, device: str | None) -> Form:
        one_of("array", array, ("numpy", "torch", "jax"))
        if array == "numpy":  # The default, in which no loss has a gradient.
            array = "jax" if "jax" in sys.modules and "torch" not in sys.modules else "torch"
        return Form(layout, array, dtype, device)

    def expected(self, case: Case) -> Outputs:
        if case.form.array == "jax":  # Where torch may be missing.
            return self.evaluate(self.plan(case))
        case = replace(case, form=Form(array="torch", dtype="float64"))
        arguments = {name: case.view(name) for name in self.parameters}
        return {"loss": self.read(self.function(**arguments), arguments, case)}


def ratio(got: Outputs, expected: Outputs) -> float | None:
    """The positive multiple of the expected gradient that is nearest to the subject's."""
    right, given = expected["loss"].ravel(), got["loss"].ravel()
    fitted = float(right @ given / (right @ right))
    return fitted if 0 < fitted < np.inf else None


def backward(loss: Any, leaves: list[Any]) -> list[Any]:
    """The gradient in each array, or None where the loss does not reach it."""
    if isinstance(loss, Gradients):
        return loss.weights
    if not is_tensor(leaves[0]):
        raise ValueError("it should be one number")
    if leaves[0].grad is None:  # Otherwise the subject has called `backward` itself.
        if is_tensor(loss) and loss.numel() != 1:
            raise ValueError(f"it has shape {tuple(loss.shape)}; return its mean or its sum")
        if not (is_tensor(loss) and loss.requires_grad):
            raise ValueError("it should be a tensor of one number that still has its gradient")
        loss.sum().backward(inputs=[leaf for leaf in leaves if leaf.requires_grad])
    return [leaf.grad for leaf in leaves]


class Losses(Loss):
    def inputs(self, case: Case) -> dict[str, Any]:
        """Action values stand in for the states and the networks."""
        unread = {"truncated", "target_q", *({"next_actions"} - self.parameters.keys())}
        rows = {name: array[:, 0] for name, array in case.rows.items() if name not in unread}
        return rows | {"gamma": case.scalars["gamma"]}

    def exact(self, case: Case) -> Outputs:
        rows, each = self.inputs(case), np.arange(case.shape[0])
        scorer, action = _bootstrap(Plan(case), *self._roles(case))
        target = np.frompyfunc(m_step_target, 5, 1)(
            rows["rewards"],
            rows[scorer][each, action],
            rows["gamma"],
            rows["steps"],
            rows["terminated"],
        )
        return {"td_errors": error(target, rows["q_values"][each, rows["actions"]])}

    def read(self, result: Any, arguments: dict[str, Any], case: Case) -> np.ndarray:
        networks = [arguments.get(name) for name in ("network", "target_network")]
        slopes = backward(result, [network.weight for network in networks if network is not None])
        actions = case.rows["q_values"].shape[-1]
        gradient = np.zeros((case.shape[0], len(_ENTRIES), actions))
        for k, slope in enumerate(slopes):
            if slope is not None:
                by_state = read_output(slope).T.reshape(2, -1, actions)
                gradient[:, 2 * k : 2 * k + 2] = by_state.swapaxes(0, 1)
        return gradient

    def compared(self, case: Case) -> np.ndarray | None:
        counted = np.ones((case.shape[0], len(_ENTRIES), case.sizes()["action"]), bool)
        counted[:, 2:] = False  # No optimiser steps a target network.
        return counted

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        t, which, action = index
        return "∂loss/∂" + _ENTRIES[which].format(t=f"[{t}]", a=action)

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        def scale(constant: float, summed: int) -> Scale:
            text = f"{constant:.4g} × the {'sum' if summed else 'mean'} of δ²/2"
            return Scale(lambda case: constant * case.shape[0] ** summed, text)

        fitted = ratio(got, expected())
        others = [(fitted, 0), (fitted / case.shape[0], 1)] if fitted else []
        return [UNSCALED, *(scale(*each) for each in [(1, 1), (2, 0), (2, 1), *others])]

    def error_growth(self, case: Case, varied: bool) -> float:
        return 2 if varied else 2 / case.shape[0]

    def evaluate(self, plan: Plan) -> Outputs:
        rows, each = plan.case.rows, np.arange(plan.case.shape[0])
        scorer, action = plan.run(_bootstrap, *self._roles(plan.case))
        across, taken = plan.run(_across), rows["actions"][:, 0]
        columns = (
            plan.rewards,
            plan.gamma ** rows["steps"] * ~plan.terminal,
            rows[scorer][each, :, action],
        )
        reward, weight, value = (
            column.T if part in across else column
            for part, column in zip(_PARTS, columns, strict=True)
        )
        slopes = plan.run(_slopes, rows["q_values"][each, :, taken] - (reward + weight * value))
        slopes = slopes / plan.run(_count, slopes)

        gradient = np.zeros((len(each), len(_ENTRIES), rows["q_values"].shape[-1]))
        gradient[each, _PLACES["q_values"], taken] = slopes.sum(1)
        if not plan.run(_is_detached):
            gradient[each, _PLACES[scorer], action] = -(slopes * weight).sum(
                int("value" not in across)
            )
        return {"loss": gradient}

    def _roles(self, case: Case) -> tuple[str, str]:
        """The rows that pick the next action, and those that score it."""
        if "next_actions" in self.parameters:
            return "next_actions", "next_q"
        scorer = "next_target_q" if "next_target_q" in case.rows else "next_q"
        return scorer if self.parameters["target_network"].default is None else "next_q", scorer


def _use_one_estimate(plan: Plan, name: str) -> Plan:
    return plan.with_step(_bootstrap, lambda plan, *roles: _bootstrap(plan, name, name))


def _broadcast(plan: Plan, parts: tuple[str, ...], summed: bool) -> Plan:
    plan = plan.with_step(_across, lambda plan: parts)
    return plan.with_step(_count, lambda plan, grid: len(grid)) if summed else plan


def _clip_errors(plan: Plan, limit: float) -> Plan:
    return plan.with_step(_slopes, lambda plan, errors: errors.clip(-limit, limit))


_OF_LOSSES = (
    ends.AS_TERMINATION,
    ends.TERMINAL_BOOTSTRAP,
    windows.NOT_POWERED.written([lambda plan: plan.with_rows(steps=np.ones(plan.case.shape))]),
    Fault(
        "target-not-detached",
        "the gradient flows through the target too, into the network that is being trained",
        "compute the target under `torch.no_grad()`",
        replacing(_is_detached, lambda plan: False),
    ),
    Fault(
        "shape-broadcast",
        "shapes [B] and [B, 1] broadcast, so each estimate meets every row's target or weight",
        "squeeze the gathered values and any weights, so that every term has shape [B]",
        forms(
            _broadcast,
            parts=[parts for size in (3, 2, 1) for parts in combinations(_PARTS, size)],
            summed=(False, True),
        ),
    ),
    Fault(
        "huber-loss",
        "the loss is Huber's, which clips the gradient of a large error",
        "square the error, or declare the variant: this one is usually intended",
        forms(_clip_errors, limit=(1, 0.5, 2, 5, 10)),
    ),
)
_USES_MAX = targets.USES_MAX.written(forms(_use_one_estimate, name=["next_q"]))
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.written(
    forms(_use_one_estimate, name=("next_target_q", "next_q"))
)

REFERENCES = (
    Losses("sarsa_loss", ("loss",), by_name(_USES_MAX, *_OF_LOSSES)),
    Losses("dqn_loss", ("loss",), by_name(*_OF_LOSSES)),
    Losses("double_dqn_loss", ("loss",), by_name(_DOUBLE_AS_PLAIN, *_OF_LOSSES)),
)
