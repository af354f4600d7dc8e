"""Plants a number in each output of the script's torch networks, for each state.

Every module's `forward` is hooked. A layer with a weight matrix is called a *head*, and its output
is replaced by numbers that depend only on that head and on the state. It is not known in advance
which layer is a network's last, so every layer starts as a head. A layer is marked as hidden, and
is left alone from then on, once another layer is seen to read it.
"""

from collections.abc import Callable, Hashable
from typing import NamedTuple
from weakref import ref

import numpy as np
from torch import Tensor, nn
from torch.nn.utils import parametrize

from tdref.oracle.watch.planted import Floats, planted_policy_change
from tdref.oracle.watch.recorders.heads import HeadRegistry, is_state_value
from tdref.oracle.watch.recorders.history import History
from tdref.oracle.watch.recorders.patches import Patches
from tdref.oracle.watch.recorders.planted_outputs import plant
from tdref.oracle.watch.recorders.policy_changes import PolicyChanges
from tdref.oracle.watch.recorders.script_numbers import release_old_variables
from tdref.oracle.watch.recorders.state_tracking import StateTracker
from tdref.oracle.watch.recorders.states import StateBatch
from tdref.oracle.watch.recorders.tensors import is_under_function_transform, to_numpy
from tdref.oracle.watch.trace import Head

# A narrower layer may be a last layer, even if the next layer's input happens to have its width.
_NARROWEST_HIDDEN_LAYER = 16
# A layer's outputs keep at least this correlation with themselves through an activation function.
_CORRELATION_THROUGH_ACTIVATION = 0.7
_BYTES_OF_FLOAT32 = 4


class _PlantedHead(NamedTuple):
    head: Head
    numbers: Floats
    is_trainable: bool


class NetworkRecorder:
    """`is_paused` tells when modules must run as they are, such as inside an environment."""

    def __init__(self, patches: Patches, history: History, is_paused: Callable[[], bool]) -> None:
        self._history = history
        self._is_paused = is_paused
        self.tracker = StateTracker(history)
        self._registry = HeadRegistry(history)
        self.heads = self._registry.heads
        self.policy_changes = PolicyChanges(history)
        self.weight_of: dict[Head, Tensor] = {}  # The parameter that an optimiser would hold.
        self.matrix_of: dict[Head, Tensor] = {}  # That, or the head's slice of a stack of them.
        self.called_heads: list[Head] = []  # On the latest batch's states, oldest first.
        self.has_half_precision = False
        self.module_calls = 0
        self.multiplications = 0

        self._head_by_identity: dict[Hashable, Head] = {}
        self._module_of: dict[Head, ref[nn.Module]] = {}
        self._called_keys = b""
        self._kept_tensors: list[Tensor] = []  # So that their ids and addresses are not reused.
        self._is_computing_weight = False
        self._depth = 0  # How many calls of `forward` are in progress.
        self._latest_input: Tensor | None = None
        self._previous_layer: Head | None = None
        self._planted_in_call: list[_PlantedHead] = []  # Since the outermost call began.

        patches.wrap_in_subclasses(nn.Module, forward=self._forward)

    def _forward(
        self, forward: Callable[..., object], module: nn.Module, /, *args: object, **kwargs: object
    ) -> object:
        if self._is_paused() or self._is_computing_weight or is_under_function_transform():
            return forward(module, *args, **kwargs)
        if isinstance(module, parametrize.ParametrizationList):
            return self._compute_weight(forward, module)
        inputs = [each for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
        self._see_inputs(module, inputs)
        planted_before = len(self._planted_in_call)
        self.module_calls += 1
        self._depth += 1
        try:
            result = forward(module, *args, **kwargs)
        finally:
            self._depth -= 1

        if type(result) is tuple and result:  # As in `(values, hidden_state)`.
            return (self._replace_output(module, inputs, result[0], planted_before), *result[1:])
        return self._replace_output(module, inputs, result, planted_before)

    def _compute_weight(self, forward: Callable[..., object], module: nn.Module) -> object:
        """The modules that normalise a layer's weight get that weight as input, and no state."""
        self._is_computing_weight = True
        try:
            return forward(module)
        finally:
            self._is_computing_weight = False

    def _see_inputs(self, module: nn.Module, inputs: list[Tensor]) -> None:
        is_nested = self._depth > 0
        if not is_nested:
            self._history.read_from_workers()
            self._planted_in_call, self._latest_input = [], None
        if not inputs or inputs[0] is self._latest_input or not inputs[0].numel():
            return
        if self.tracker.see_input(module, is_nested, *inputs[:2]):
            self._latest_input, self._previous_layer = inputs[0], None

    def _replace_output(
        self, module: nn.Module, inputs: list[Tensor], output: object, planted_before: int
    ) -> object:
        batch = self.tracker.batch
        if batch is None or not isinstance(output, Tensor):
            return output
        is_layer = bool(inputs) and (not module._modules or parametrize.is_parametrized(module))
        weight = _weight_matrix(module) if is_layer else None
        if weight is not None:
            self.multiplications += output.numel() * weight[0].numel()

        has_row_for_each_state = output.ndim > 0 and output.shape[:-1].numel() == len(batch.keys)
        if output.is_floating_point() and has_row_for_each_state:
            if weight is not None:
                output = self._plant_layer(module, weight, inputs[0], output, batch)
            elif not is_layer:
                output = self._plant_dueling_sum(output, batch, planted_before)
        if self._depth == 0:
            self.tracker.tag_output(output)
        return output

    def _plant_layer(
        self,
        module: nn.Module,
        weight: Tensor,
        layer_input: Tensor,
        output: Tensor,
        batch: StateBatch,
    ) -> Tensor:
        # A stack of networks gives each layer a view of one parameter.
        parameter = weight if weight.is_leaf else weight._base
        if parameter is None:
            return output
        if self._previous_layer is not None and layer_input.ndim:
            self._link_layers(self._previous_layer, layer_input, batch)
        head = self._head_of_weight(module, weight, output.shape[-1])
        known = self.weight_of.get(head)
        if known is None or (parameter.requires_grad and not known.requires_grad):
            self.weight_of[head], self.matrix_of[head] = parameter, weight
        self._previous_layer = head
        if head.is_hidden:
            return output
        return self._plant(head, output, batch, parameter.requires_grad)

    def _head_of_weight(self, module: nn.Module, weight: Tensor, width: int) -> Head:
        # A functional call puts other tensors in one module, and a soft update may give one tensor
        # other storage. The width tells an embedding from a layer that shares its weight.
        identities = [("id", id(weight), width), ("address", weight.data_ptr(), width)]
        for identity in identities:
            if identity in self._head_by_identity:
                return self._head_by_identity[identity]
        head = self._head_of_discarded_layer(weight, width) or self._registry.new_head(width)
        self._module_of[head] = ref(module)
        self._kept_tensors += [weight, weight.detach()]
        self._head_by_identity |= dict.fromkeys(identities, head)
        return head

    def _head_of_discarded_layer(self, weight: Tensor, width: int) -> Head | None:
        """A script may update its target network by replacing it with a new deep copy."""
        release_old_variables()
        for head, module in self._module_of.items():
            if module() is None and (head.width, self.matrix_of[head].shape) == (
                width,
                weight.shape,
            ):
                del self.weight_of[head]
                return head
        return None

    def _link_layers(self, previous: Head, layer_input: Tensor, batch: StateBatch) -> None:
        """Learn what a layer's input shows about the layer before it."""
        environment, input_width = self._history.environment, layer_input.shape[-1]
        if previous.width < _NARROWEST_HIDDEN_LAYER:
            return
        if input_width == previous.width != environment.num_actions:
            previous.is_hidden = True
        elif batch.actions is None and (
            0 < input_width - previous.width == len(environment.action_half_ranges)
        ):
            batch.actions = _actions_joined_to_features(previous, layer_input, batch)

    def _plant_dueling_sum(self, output: Tensor, batch: StateBatch, planted_before: int) -> Tensor:
        """A module that adds a state's value to its actions' advantages counts as one head."""
        parts = self._planted_in_call[planted_before:]
        part_of_width = {part.head.width: part for part in parts if not part.head.is_hidden}
        width = output.shape[-1]
        if width == 1 or 1 not in part_of_width or width not in part_of_width:
            return output
        advantages = part_of_width[width]
        added = to_numpy(output).reshape(-1, width) - advantages.numbers
        if not is_state_value(added):
            return output

        del self._planted_in_call[planted_before:]
        identity = ("dueling", advantages.head)
        if identity not in self._head_by_identity:
            self._head_by_identity[identity] = self._registry.new_head(width)
        head = self._head_by_identity[identity]
        self.weight_of[head] = self.weight_of[advantages.head]
        self.matrix_of[head] = self.matrix_of[advantages.head]
        return self._plant(head, output, batch, advantages.is_trainable)

    def _plant(self, head: Head, output: Tensor, batch: StateBatch, is_trainable: bool) -> Tensor:
        num_actions = self._history.environment.num_actions
        has_outputs_per_action = num_actions > 0 and head.width % num_actions == 0
        if head.width < _NARROWEST_HIDDEN_LAYER or has_outputs_per_action:
            batch.reached_last_layer = True

        self._registry.note_call(head, batch.keys, batch.actions)
        self.has_half_precision |= output.element_size() < _BYTES_OF_FLOAT32
        if batch.keys.tobytes() != self._called_keys:
            self._called_keys, self.called_heads = batch.keys.tobytes(), []
        self.called_heads.append(head)

        planting, change = self._history.planting, None
        numbers = planting.changed_outputs(head.seed, batch.keys, head.outputs(batch.keys))
        if head.width == num_actions and self.policy_changes.is_changed(head, batch):
            change = planted_policy_change(batch.keys, head.width)
        self._planted_in_call.append(_PlantedHead(head, numbers, is_trainable))
        trained_head = head if is_trainable else None
        return plant(output, numbers, head, batch.keys, batch.actions, trained_head, change)


def _weight_matrix(module: nn.Module) -> Tensor | None:
    """Under spectral or weight normalisation, it is the matrix that the optimiser holds."""
    candidates = [*module._parameters.values(), vars(module).get("weight")]
    if parametrize.is_parametrized(module):
        candidates = [*reversed(list(module.parameters()))]
    # Weight normalisation also has a matrix of one column, which holds the lengths of the rows.
    candidates.sort(key=lambda each: isinstance(each, Tensor) and each.shape[1:] == (1,))
    return next((each for each in candidates if isinstance(each, Tensor) and each.ndim > 1), None)


def _actions_joined_to_features(
    previous: Head, layer_input: Tensor, batch: StateBatch
) -> Floats | None:
    """A critic may join the actions to its first layer's features, outside any `forward`."""
    rows = to_numpy(layer_input).reshape(-1, layer_input.shape[-1])
    if len(rows) != len(batch.keys):
        return None
    features = rows[:, : previous.width].ravel()
    if not features.std():
        return None
    correlation = np.corrcoef(features, previous.outputs(batch.keys).ravel())[0, 1]
    if correlation <= _CORRELATION_THROUGH_ACTIVATION:
        return None
    return rows[:, previous.width :].astype(float)
