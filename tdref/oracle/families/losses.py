"""How to test the losses of deep Sarsa, DQN and Double DQN, and the known mistakes in them.

tdref tests a user's function by comparing it with tdref's own version (the *reference*) on
generated inputs (*cases*). If they differ, it names the known mistake (*fault*) that gives the
user's numbers.

Losses are compared by their gradients, up to a positive factor (a `Scale`). The user's loss gets a
linear network on one-hot states, in which each weight is one action value of one transition. The
gradient of the weights then shows what each transition trains, and whether any gradient leaks into
its target. It is kept as an array [transition, 4, action], whose middle axis is Q(s), Q(s′), Q⁻(s)
and Q⁻(s′). Q⁻ is the target network.

A `Plan` describes how some code computes the result: it holds a case's inputs as that code reads
them, and that code's own versions of small functions (*stages*) of the computation. Each `Fault`
has a name, a cause, a fix and its *forms*: one function for each way to write the mistake, which
turns the plan of right code into that of the wrong code. `replacing(f, g)` is the form that runs g
wherever `plan.run(f)` is called.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from tdref.arrays import Array
from tdref.maths.control_steps import m_step_target
from tdref.maths.steps import error
from tdref.oracle.case import Case, Input
from tdref.oracle.diagnose.hypotheses import UNSCALED, Fault, Scale, by_name, forms, replacing
from tdref.oracle.families import ends, targets, windows
from tdref.oracle.families.base import Outputs
from tdref.oracle.families.drawing.networks import DoubleNetworkCases, NetworkCases
from tdref.oracle.families.drawing.scope import Scope
from tdref.oracle.families.gradients import Loss, backward, fitted_scale
from tdref.oracle.form import read_output
from tdref.oracle.plan import Plan

# The middle axis of a gradient: how a report writes each entry, and where the case's arrays lie.
_ENTRY_NAMES = ("Q(s[{t}], {a})", "Q(s′[{t}], {a})", "Q⁻(s[{t}], {a})", "Q⁻(s′[{t}], {a})")
_INDEX_OF = {"q_values": 0, "next_q": 1, "next_target_q": 3}
_ONLINE_NETWORK, _TARGET_NETWORK = slice(0, 2), slice(2, 4)
_TARGET_PARTS = ("reward", "discount", "value")  # A target is reward + discount · value.
_USUAL_HUBER_LIMITS = (1, 0.5, 2, 5, 10)


def _bootstrap(plan: Plan, selector: str, evaluator: str) -> tuple[str, NDArray]:
    """The name of the array that gives the next value, and the action at which it is read."""
    selecting = plan.case.rows[selector][:, 0]  # Sarsa's actions, or else action values.
    return evaluator, selecting if selecting.ndim == 1 else selecting.argmax(-1)


def _broadcast_parts(plan: Plan) -> tuple[str, ...]:
    """The parts of the target with shape [B] against [B, 1], which makes the errors [B, B]."""
    return ()


def _loss_derivative(plan: Plan, errors: NDArray) -> NDArray:
    return errors  # That of error² / 2.


def _divisor(plan: Plan, errors: NDArray) -> int:
    return errors.size


def _is_detached(plan: Plan) -> bool:
    return True


class NetworkLoss(Loss):
    generator_class = NetworkCases
    trained = ("network", "target_network")

    @property
    def per_step_names(self) -> list[str]:
        """No parameter, such as γ, may have its own value for each transition."""
        return []

    def _selector_and_evaluator(self, case: Case) -> tuple[str, str]:
        """The names of the arrays that select the next action and that evaluate it."""
        raise NotImplementedError

    def evaluate(self, plan: Plan) -> Outputs:
        """The gradient of the plan's loss, computed by hand."""
        rows, batch = plan.case.rows, np.arange(plan.case.shape[0])
        evaluator, next_actions = plan.run(_bootstrap, *self._selector_and_evaluator(plan.case))
        actions, broadcast = rows["actions"][:, 0], plan.run(_broadcast_parts)
        columns = {  # Each is [B, 1].
            "reward": plan.rewards,
            "discount": plan.gamma ** rows["steps"] * ~plan.terminal,
            "value": rows[evaluator][batch, :, next_actions],
        }
        reward, discount, value = (
            columns[part].T if part in broadcast else columns[part] for part in _TARGET_PARTS
        )
        errors = rows["q_values"][batch, :, actions] - (reward + discount * value)
        derivatives = plan.run(_loss_derivative, errors) / plan.run(_divisor, errors)

        gradient = np.zeros(_gradient_shape(plan.case))
        gradient[batch, _INDEX_OF["q_values"], actions] = derivatives.sum(1)
        if not plan.run(_is_detached):
            other_axis = 0 if "value" in broadcast else 1
            leaked = -(derivatives * discount).sum(other_axis)
            gradient[batch, _INDEX_OF[evaluator], next_actions] = leaked
        return {"loss": gradient}

    def read(self, result: Array, arguments: dict[str, Array], case: Case) -> NDArray:
        """The gradient of the loss that the user's function returned."""
        networks = [arguments[name] for name in self.trained if arguments.get(name) is not None]
        of_weights = backward(result, [network.weight for network in networks])
        gradient = np.zeros(_gradient_shape(case))
        for entries, of_weight in zip((_ONLINE_NETWORK, _TARGET_NETWORK), of_weights, strict=False):
            if of_weight is not None:
                # A weight is [action, state], with all states before all next states.
                by_state = read_output(of_weight).T.reshape(2, case.shape[0], -1)
                gradient[:, entries] = by_state.swapaxes(0, 1)
        return gradient

    def compared(self, case: Case) -> NDArray | None:
        is_compared = np.ones(_gradient_shape(case), bool)
        is_compared[:, _TARGET_NETWORK] = False  # No optimiser updates a target network.
        return is_compared

    def scales(self, expected: Callable[[], Outputs], got: Outputs, case: Case) -> list[Scale]:
        """The usual constants first, and then one that is fitted to this case."""
        usual = [
            _scale(1, is_sum=True),
            _scale(2),
            _scale(2, is_sum=True),
            _scale(2, per_action=True),
        ]
        fitted = fitted_scale(expected(), got)
        if fitted is None:
            return [UNSCALED, *usual]
        others = []
        for per_action, is_sum in product((False, True), repeat=2):
            constant = fitted / _scale(1, is_sum, per_action).of(case)
            others.append(_scale(constant, is_sum, per_action))
        return [UNSCALED, *usual, *others]

    def error_growth(self, case: Case, has_fault: bool) -> float:
        """The mean divides each error by the batch size, unless a broadcast sums over it again."""
        return 2 if has_fault else 2 / case.shape[0]

    def inputs(self, case: Case) -> dict[str, Input]:
        """Exported test cases hold action values in place of the states and the networks."""
        unused = {"truncated", "target_q"} | ({"next_actions"} - self.parameters.keys())
        rows = {name: array[:, 0] for name, array in case.rows.items() if name not in unused}
        return rows | {"gamma": case.scalars["gamma"]}

    def exact(self, case: Case) -> Outputs:
        inputs, batch = self.inputs(case), np.arange(case.shape[0])
        evaluator, next_actions = _bootstrap(Plan(case), *self._selector_and_evaluator(case))
        target = np.frompyfunc(m_step_target, 5, 1)(
            inputs["rewards"],
            inputs[evaluator][batch, next_actions],
            inputs["gamma"],
            inputs["steps"],
            inputs["terminated"],
        )
        return {"td_errors": error(target, inputs["q_values"][batch, inputs["actions"]])}

    def notes_on_outputs(self, outputs: Sequence[Outputs], scope: Scope) -> Iterator[str]:
        if any(output["loss"][:, _TARGET_NETWORK].any() for output in outputs):
            yield "Its gradient also reaches the target network, so keep that out of the optimiser."

    def entry(self, output: str, index: tuple[int, ...], case: Case) -> str:
        t, which, action = index
        return "∂loss/∂" + _ENTRY_NAMES[which].format(t=t, a=action)

    def step_and_column(self, position: tuple[int, ...], case: Case) -> tuple[int, int]:
        t, _ = super().step_and_column(position, case)
        return t, 0

    def hidden_rows(self, case: Case, asked: Collection[str]) -> set[str]:
        """The inputs that a report's table leaves out."""
        return {"next_actions", "steps"}.difference(asked) | {"target_q"}


class SarsaLoss(NetworkLoss):
    def _selector_and_evaluator(self, case: Case) -> tuple[str, str]:
        return "next_actions", "next_q"


class DQNLoss(NetworkLoss):
    def _selector_and_evaluator(self, case: Case) -> tuple[str, str]:
        """The target network does both. Without one, the trained network does."""
        name = "next_target_q" if "next_target_q" in case.rows else "next_q"
        return name, name


class DoubleDQNLoss(NetworkLoss):
    generator_class = DoubleNetworkCases

    def _selector_and_evaluator(self, case: Case) -> tuple[str, str]:
        return "next_q", "next_target_q"


def _gradient_shape(case: Case) -> tuple[int, int, int]:
    return case.shape[0], len(_ENTRY_NAMES), case.rows["q_values"].shape[-1]


def _scale(constant: float, is_sum: bool = False, per_action: bool = False) -> Scale:
    """`per_action` is for a mean over all actions, of which only the one taken has an error."""

    def of(case: Case) -> float:
        transitions, _, actions = _gradient_shape(case)
        factor = constant * transitions if is_sum else constant
        return factor / actions if per_action else factor

    text = f"{constant:.4g} × the {'sum' if is_sum else 'mean'} of δ²/2"
    return Scale(of, f"{text}, divided by the number of actions" if per_action else text)


def _use_one_estimate(plan: Plan, name: str) -> Plan:
    """The array `name` both selects the next action and evaluates it."""
    return plan.with_stage(_bootstrap, lambda plan, *_: _bootstrap(plan, name, name))


def _discount_once(plan: Plan) -> Plan:
    return plan.with_rows(steps=np.ones(plan.case.shape))


def _broadcast(plan: Plan, parts: tuple[str, ...], is_sum: bool) -> Plan:
    plan = plan.with_stage(_broadcast_parts, lambda plan: parts)
    return plan.with_stage(_divisor, lambda plan, errors: len(errors)) if is_sum else plan


def _clip_errors(plan: Plan, limit: float) -> Plan:
    return plan.with_stage(_loss_derivative, lambda plan, errors: errors.clip(-limit, limit))


SHAPE_BROADCAST = Fault(
    "shape-broadcast",
    "shapes [B] and [B, 1] broadcast to [B, B], so each estimate is paired with the target or "
    "weight of every sample in the batch",
    "squeeze the gathered values and any weights, so that every term has shape [B]",
    forms(
        _broadcast,
        parts=[parts for count in (3, 2, 1) for parts in combinations(_TARGET_PARTS, count)],
        is_sum=(False, True),
    ),
)
_OF_LOSSES = (
    ends.AS_TERMINATION,
    ends.TERMINAL_BOOTSTRAP,
    windows.NOT_POWERED.with_forms([_discount_once]),
    Fault(
        "target-not-detached",
        "the gradient also flows through the target, into the network that is being trained",
        "compute the target under `torch.no_grad()`, or in JAX with `jax.lax.stop_gradient`",
        replacing(_is_detached, lambda plan: False),
    ),
    SHAPE_BROADCAST,
    Fault(
        "huber-loss",
        "the loss is a Huber loss, which clips the gradient of a large error",
        "square the error, unless you intend this common variant",
        forms(_clip_errors, limit=_USUAL_HUBER_LIMITS),
    ),
)
_USES_MAX = targets.USES_MAX.with_forms(forms(_use_one_estimate, name=["next_q"]))
_DOUBLE_AS_PLAIN = targets.DOUBLE_AS_PLAIN.with_forms(
    forms(_use_one_estimate, name=("next_target_q", "next_q"))
)

REFERENCES = (
    SarsaLoss("sarsa_loss", ("loss",), by_name(_USES_MAX, *_OF_LOSSES)),
    DQNLoss("dqn_loss", ("loss",), by_name(*_OF_LOSSES)),
    DoubleDQNLoss("double_dqn_loss", ("loss",), by_name(_DOUBLE_AS_PLAIN, *_OF_LOSSES)),
)
