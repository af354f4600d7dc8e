"""What the recorders saw of a script, as plain data. It is all that the judge gets.

A state is identified by its *key*, which is a checksum of its observation. A *round* is a series of
updates with no environment step between them: for PPO, all the epochs on one rollout.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tdref.oracle.watch.planted import VALUE_AMPLITUDE, Floats, Keys, random_table

# The number of the worker process (0 for the script's own), and of the environment within it.
EnvironmentId = tuple[int, int]


@dataclass(frozen=True)
class EnvironmentInfo:
    num_actions: int = 0  # 0 unless the actions are discrete.
    action_half_ranges: tuple[float, ...] = ()  # (high − low) / 2, if they are continuous.
    time_limit: int | None = None


def step_dtype(action_size: int) -> np.dtype[np.void]:
    """The fields of one recorded environment step."""
    return np.dtype(
        [
            ("state", np.int64),
            ("next_state", np.int64),
            ("action", np.float64, (action_size,)),
            ("reward", np.float64),
            ("terminated", bool),
            ("truncated", bool),
            # tdref planted a time limit here, earlier than the environment's own.
            ("early_time_limit", bool),
            # The row that next-step autoreset puts between two episodes.
            ("filler", bool),
            # The script reset the environment after this step, though the episode had not ended.
            ("abandoned", bool),
        ]
    )


class Event(Enum):
    """Something that happened at least once in a run."""

    REAL_TERMINATION = auto()  # The environment terminated by itself.
    STEP_AFTER_TERMINATION = auto()  # The script stepped on, without a reset.
    STEP_AFTER_TIME_LIMIT = auto()
    NO_TRUNCATED_FLAG = auto()  # The environment returns only `done`, and has no time limit.
    HUBER_LOSS = auto()
    ABSOLUTE_LOSS = auto()
    TORCH_DISTRIBUTION = auto()
    NO_EARLY_ENDS = auto()  # Episodes ended only at the environment's own time limit.
    AIMED_ENDS = auto()  # tdref can make episodes end on a rollout's first and last steps.
    WEIGHTS_MOVED_WITHOUT_OPTIMIZER = auto()  # Or their gradient was handed to other weights.
    SOFTMAX_TWICE = auto()  # Between a policy's logits and its `Categorical`.
    SOFTMAX_OVER_BATCH = auto()
    # Two batches were inside networks at once, so one may have been taken for the other.
    INTERLEAVED_BATCHES = auto()
    GYMNAX_WITH_ONE_FLAG = auto()  # Before version 1.0, it returns only `done`.
    SEVERAL_RUNS = auto()  # `jax.vmap` runs the whole training several times. One was recorded.
    DENSITY_OF_SQUASHED_SAMPLE = auto()  # A Gaussian's `log_prob` got tanh of its own sample.


@dataclass(eq=False)
class Head:
    """A layer whose outputs are planted, such as the last layer of a critic or of an actor."""

    seed: int
    width: int
    amplitude: float = VALUE_AMPLITUDE
    is_hidden: bool = False  # Another layer turned out to read it, so it is no longer planted.
    is_actor: bool = False  # Whether a policy's loss has reached it.
    takes_actions: bool = True  # Whether every call had actions beside the states, as Q(s, a) has.
    # Whether it was given actions for states that no actor had just seen.
    got_unchosen_actions: bool = False
    got_chosen_actions: bool = False  # Whether it was ever given others.
    latest_actions: Floats | None = None
    latest_keys: Keys | None = None  # The states that came with those actions.
    atoms_first: bool = False  # Whether a distribution is laid out as [atom, action].
    # The judge sets this if the head is the advantage stream of a dueling network.
    value_stream: "Head | None" = None

    def outputs(self, keys: Keys) -> Floats:
        """The planted outputs for these states, as [state, width], with any value stream added."""
        outputs = self.amplitude * random_table(self.seed, keys, self.width)
        if self.value_stream is None:
            return outputs
        advantages = outputs.reshape(len(keys), -1, self.value_stream.width)
        centred = advantages - advantages.mean(axis=1, keepdims=True)
        return (self.value_stream.outputs(keys)[:, None] + centred).reshape(outputs.shape)

    def split_by_action(self, outputs: Floats, num_actions: int) -> Floats:
        """The outputs of a distributional critic, as [row, action, atom]."""
        if self.atoms_first:
            return outputs.reshape(len(outputs), -1, num_actions).swapaxes(1, 2)
        return outputs.reshape(len(outputs), num_actions, -1)


class GradientKind(Enum):
    """What a loss asks of a head. Each comment says what `GradientRecord.values` then holds."""

    VALUE_TARGETS = auto()  # The target of one output in each row.
    DISTRIBUTIONAL = auto()  # The gradient in the atoms or quantiles of one action.
    POLICY_WEIGHTS = auto()  # The weight of each row's log-probability, such as its advantage.
    LINEAR = auto()  # The gradient of a loss that is linear in the outputs, such as −Q(s, μ(s)).
    ACTOR_THROUGH_CRITIC = auto()  # Nothing: a linear loss reaches this actor through its actions.
    COUPLED_ROWS = auto()  # Nothing: the first row's gradient depends on the other rows' outputs.
    POLICY_LOSS_IN_CRITIC = auto()  # Nothing: the policy's loss sends a gradient to this critic.
    NOT_CLEARED = auto()  # Nothing: the gradient of the previous update was applied again.
    ZERO_POLICY_GRADIENT = auto()  # Nothing: the loss reads log-probabilities, but to no effect.
    UNSUPPORTED = auto()  # Nothing: the loss has a form that tdref cannot read.


@dataclass(eq=False)
class GradientRecord:
    """What one backward pass asked of one head. Its arrays have an entry for each row."""

    kind: GradientKind
    keys: Keys = field(default_factory=lambda: np.zeros(0, np.int64))
    values: Floats = field(default_factory=lambda: np.zeros(0))
    actions: Floats | None = None  # [row, dimension], where they are known.
    columns: NDArray[np.intp] | None = None  # Which of the head's outputs each row trains.
    # For a softmax policy that is written by hand, `values` is [row, action], and this is the part
    # of each weight that an entropy bonus would cause, up to a scale.
    entropy_weights: Floats | None = None
    head: Head | None = None  # None for the log-probabilities of a torch distribution.
    round: int = 0
    line: str = ""  # Where `backward` was called.
    # The operation that broadcasts this output to [batch, batch], if one does.
    broadcast: Literal["sum", "product"] | None = None
    moves_away: bool = False  # Whether the update takes the outputs further from their targets.
    value_stream: Head | None = None  # If `head` is the advantage stream of a dueling network.
    # For a policy, in the shape of `values`: each log-probability when its action was played, and
    # how far the optimiser's steps have moved it since. None if the recorder plants no such moves.
    log_probs: Floats | None = None
    log_ratios: Floats | None = None
    clipped_ratios: Floats | None = None  # What the loss clips to bounds around 1, if anything.
    entropy_slope: float = 0.0  # The loss's derivative in one row's `distribution.entropy()`.

    def reverse(self) -> None:
        """Make this the record of the negated loss, as an optimiser that maximises sees it."""
        if self.kind in (GradientKind.VALUE_TARGETS, GradientKind.DISTRIBUTIONAL):
            self.moves_away = not self.moves_away
        else:
            self.values = -self.values
        self.entropy_slope = -self.entropy_slope


@dataclass
class UnappliedGradients:
    """The gradients of a head that no optimiser's step has ever applied."""

    head: Head
    latest: GradientRecord
    count: int = 0
    times_cleared: int = 0  # By `zero_grad`.
    is_in_optimizer: bool = False


class WeightSamples(NamedTuple):
    """A few weights of one head, as [optimiser step, weight]. NaN before its first call."""

    before_step: Floats
    after_step: Floats


@dataclass
class ScriptNumbers:
    """The numbers that the script's variables, attributes and literals hold."""

    scalars: set[tuple[str, float]] = field(default_factory=set)  # A literal's name is "".
    grids: list[Floats] = field(default_factory=list)  # Evenly spaced, as C51's atoms are.
    reads_time_limit: bool = False  # Whether its code looks up `max_episode_steps`.
    discounting_lines: list[str] = field(default_factory=list)  # They multiply by a γ.


@dataclass
class ChangedObservations:
    """What is needed to follow a script that rescales its observations itself.

    The arrays are stored as float32 bytes. Those of images are empty, to save memory.
    """

    # The network inputs that were no known observation, by their keys.
    unknown_inputs: dict[int, bytes] = field(default_factory=dict)
    # For a state, the key of the input that the networks saw when they acted in it.
    input_of_state: dict[int, int] = field(default_factory=dict)
    observations: dict[int, bytes] = field(default_factory=dict)  # By key, oldest first.


@dataclass(eq=False)
class Trace:
    environment: EnvironmentInfo
    steps: dict[EnvironmentId, NDArray[np.void]]  # Arrays of `step_dtype`.
    rounds: list[dict[EnvironmentId, int]]  # How many steps had been taken at each round.
    events: set[Event]
    heads: list[Head]
    records: list[GradientRecord]  # The gradients that an optimiser would have applied.
    critic_gradients: list[GradientRecord]  # The linear losses on Q(s, a), which train an actor.
    actor_temperature: float  # In the latest such loss: the weight of log π, if Q has weight 1.
    numbers: ScriptNumbers
    changed_observations: ChangedObservations
    # The work done since the first update, in seconds on a typical processor. It is estimated from
    # counts, and not measured, so that a run always stops at the same step.
    training_seconds: float
    is_final: bool = False  # Whether the script has ended.
    # A recorder may leave out the rest. The checks that need them are then not made.
    is_repeatable: bool = False  # Whether the recorder plants what each `Planting` asks for.
    weights: dict[Head, WeightSamples] | None = None
    unapplied: list[UnappliedGradients] = field(default_factory=list)
    # For an optimiser that holds a single number, such as SAC's log α: its gradient at each step,
    # with the states that a network had been given last.
    scalar_gradients: list[tuple[Keys, float]] = field(default_factory=list)
