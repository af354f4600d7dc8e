"""Decides which kind of actor a script has, and has it judged.

One kind follows the gradient of a critic, as in DDPG, TD3 and SAC (`q_actors.py`). The other has a
weight on each log-probability, as in REINFORCE, A2C and PPO (`policy_weights.py`).
"""

from tdref.oracle.watch.judge.explanations import Explanation
from tdref.oracle.watch.judge.findings import Findings
from tdref.oracle.watch.judge.policy_weights import judge_policy_weights
from tdref.oracle.watch.judge.q_actors import judge_continuous_actor, judge_discrete_actor
from tdref.oracle.watch.trace import Event, GradientKind, Head

_FEWEST_ZERO_GRADIENTS = 20


def judge_actor(findings: Findings, critics: dict[Head, Explanation]) -> None:
    has_only_state_values = all(head.width == 1 for head in critics)
    zero_gradients = findings.records_of(GradientKind.ZERO_POLICY_GRADIENT)
    _check_softmax(findings)
    if any(head.takes_actions for head in critics):
        judge_continuous_actor(findings)
    elif findings.policy_records and has_only_state_values:
        judge_policy_weights(findings, next(iter(critics.values()), None))
    elif findings.policy_records:
        judge_discrete_actor(findings)
    elif len(zero_gradients) >= _FEWEST_ZERO_GRADIENTS:
        findings.add_fault("policy-gradient-zero", zero_gradients)
        findings.want_more_training()  # The script may train its critic alone at first.
    elif not critics:
        findings.need_more_training("No loss was seen that trains a value or a log-probability.")
    elif has_only_state_values and _has_untrained_policy(findings, critics):
        findings.need_more_training("The script has a policy network, but it was never updated.")


def _check_softmax(findings: Findings) -> None:
    events, records = findings.trace.events, findings.policy_records or findings.trace.records
    if Event.SOFTMAX_TWICE in events:
        findings.add_fault("softmax-applied-twice", records)
    if Event.SOFTMAX_OVER_BATCH in events:
        findings.add_fault("softmax-over-batch", records)


def _has_untrained_policy(findings: Findings, critics: dict[Head, Explanation]) -> bool:
    info = findings.steps.info
    action_size = info.num_actions or len(info.action_half_ranges)
    value_heads = {
        *critics,
        *(h for each in critics.values() for h in each.formula.bootstrap.heads),
    }
    # A Gaussian policy may output a mean and a deviation for each dimension.
    policy_widths = (action_size, 2 * action_size)
    return any(
        head.width in policy_widths for head in findings.trace.heads if head not in value_heads
    )
