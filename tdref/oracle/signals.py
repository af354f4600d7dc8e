"""Known mistakes in RL code that tdref observes directly, and the exceptions that report them.

A *fault* is a named mistake. tdref finds most faults by comparing the user's numbers with those of
a wrong formula. The faults here have no formula. Some are noticed while the user's rollout
collector or replay buffer runs on a scripted environment, and then `FaultSeen` is raised. The
others are noticed by `tdref.watch`, which follows a training script. Each has a name, a cause and a
fix, for the report.
"""

from tdref.oracle.diagnose.hypotheses import Fault, by_name

FAULTS = by_name(
    Fault(
        "autoreset-filler-row",
        "the code trains on the extra step that next-step autoreset puts between two episodes",
        "leave out the step after each episode's end, or use same-step autoreset",
    ),
    Fault(
        "contradictory-samples",
        "one step was produced twice with different results",
        "sample only slots that were written, and store each step once",
    ),
    Fault(
        "replay-crosses-write-head",
        "a sampled n-step window runs past the buffer's newest step, into older or empty slots",
        "stop the window at the write position, and bootstrap there",
    ),
    Fault(
        "steps-never-sampled",
        "the collector or buffer never returns some steps that could be trained on",
        "at an episode's end, store every step that still waits for its n-step window, with the "
        "rewards that remain, and return a result for every step",
    ),
    Fault(
        "reward-on-masked-token",
        "a reward lies on a token that the mask leaves out, so it reaches no advantage",
        "put a sequence's score on its last kept token",
    ),
    # Only `watch` sees the rest.
    Fault(
        "wrong-successor",
        "the target bootstraps from a state that is not the step's next state",
        "store a copy of the observation that `env.step` returned as the next observation",
    ),
    Fault(
        "reward-off-by-one",
        "a step is trained with the reward of the step before or after it",
        "store each reward at the same index as the observation in which its action was chosen",
    ),
    Fault(
        "last-step-not-updated",
        "an episode's last step is never updated, so its reward never reaches the table",
        "update every step, and at a termination use the reward alone as the target",
    ),
    Fault(
        "next-action-redrawn",
        "Sarsa bootstraps from one draw of the next action, and then plays another draw",
        "choose the next action once: use it in the target, and play it in the next step",
    ),
    Fault(
        "next-action-stale",
        "Sarsa bootstraps from the action that it has just played, and not from the next one",
        "choose the next action in the next state before the update, and use it in the target",
    ),
    Fault(
        "targets-misaligned",
        "a state is trained towards the target of another step",
        "store, flatten and shuffle the observations and their targets in the same way",
    ),
    Fault(
        "advantages-misaligned",
        "the actor's loss multiplies each log-probability by the advantage of another step",
        "flatten and shuffle the observations and their advantages in the same way",
    ),
    Fault(
        "actions-misaligned",
        "the value or log-probability that is trained is not that of the action played",
        "store the action that was played, and index it as the observations are indexed",
    ),
    Fault(
        "returns-from-normalized-advantages",
        "the critic's target is its value plus an advantage that was rescaled",
        "add the values to the advantages before normalising them",
    ),
    Fault(
        "advantage-not-detached",
        "the actor's loss also trains the critic, through the advantage",
        "detach the advantages before they multiply the log-probabilities",
    ),
    Fault(
        "actor-gradient-reversed",
        "the actor is trained to lower its advantage or its action's value",
        "negate the actor's loss: an optimiser minimises its loss",
    ),
    Fault(
        "last-step-skipped",
        "the loop over a rollout leaves out its last step, whose advantage stays 0",
        "loop over every step, and bootstrap the last from the observation that follows it",
    ),
    Fault(
        "min-in-place-of-max",
        "the target takes the value of the next state's worst action",
        "take the maximum, or the argmax, over the next state's actions",
    ),
    Fault(
        "mean-in-place-of-max",
        "the target takes the mean over the next state's actions, which is a random policy's value",
        "take the maximum over the next state's actions",
    ),
    Fault(
        "wrong-next-action",
        "the target uses an action that was chosen in the step's own state, not in the next state",
        "choose the next action, and take its log-probability, in the next state",
    ),
    Fault(
        "tanh-correction-wrong",
        "the action passes through tanh, but its log-probability is not corrected for that",
        "subtract `log(1 - tanh(u) ** 2)` from the log-probability of the Gaussian sample u",
    ),
    Fault(
        "actor-follows-larger-critic",
        "the actor maximises the larger of two critics, so it seeks out their overestimates",
        "use the minimum of the critics in the actor's loss",
    ),
    Fault(
        "target-network-not-updated",
        "the target network never gets the trained network's weights",
        "copy the trained network into the target network regularly, or average it in",
    ),
    Fault(
        "polyak-weights-swapped",
        "the soft update keeps τ of the target network instead of 1 − τ, so it hardly lags at all",
        "set `target = (1 - tau) * target + tau * online`, where τ is small",
    ),
    Fault(
        "gradient-not-cleared",
        "an optimiser's step also applies the gradients of the steps before it",
        "call the optimiser's `zero_grad` before each `backward`",
    ),
    Fault(
        "wrong-old-log-probs",
        "PPO's ratio does not use the log-probability that the action had when it was played",
        "store each log-probability during the rollout, index it as the observations are indexed, "
        "and compute `ratio = exp(log_probs - old_log_probs)`",
    ),
    Fault(
        "clipped-action-stored",
        "the loss uses the action after it was clipped, which the policy did not sample",
        "store the sampled action, and clip only the copy that goes to the environment",
    ),
    Fault(
        "softmax-applied-twice",
        "probabilities are passed on as logits, so the policy can never become decisive",
        "give `Categorical` the network's raw outputs as `logits`, or their softmax as `probs`",
    ),
    Fault(
        "softmax-over-batch",
        "the softmax runs over the batch instead of over the actions",
        "take the softmax over the last axis, with `dim=-1`",
    ),
    Fault(
        "entropy-penalized",
        "the actor's loss rises with its entropy, so the policy is pushed to stop exploring",
        "subtract the entropy bonus from the loss",
    ),
)


class FaultSeen(Exception):
    """Raised while the code under test runs. The report is a mismatch that names `fault`."""

    def __init__(self, fault: str, detail: str) -> None:
        super().__init__(detail)
        self.fault = fault


class Misuse(ValueError):
    """The test is set up wrongly, so its results would mean nothing. This is not a verdict."""
