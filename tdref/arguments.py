"""One table that says what each argument's name means, in every function of tdref.

tdref is a library of temporal-difference formulas, and `tdref.check` tests a user's function
against them on generated inputs. Input validation, those generated inputs, the Hypothesis
strategies, the API pages and the proofs all read this table. So a new argument is added here once,
and gets all of those. `check` also uses the synonyms to recognise the parameters of a user's
function.
"""

from math import inf
from typing import NamedTuple


class Kind(NamedTuple):
    """What one entry of an argument may be."""

    expected: str  # An error message ends with "expected" and this.
    low: float = -inf
    high: float = inf
    whole: bool = False  # Whether it must be an integer.


TERM = Kind("real numbers")  # A reward or a value: a term of a sum, and not its weight.
RATE = Kind("a number from 0 to 1", 0, 1)
SIZE = Kind("a number of at least 0", 0)
RATIO = Kind("π/μ, which is never negative, not its log", 0)
PROBABILITY = Kind("probabilities that sum to 1", 0, 1)  # Along the last axis.
GRID = Kind("finite numbers in rising order")  # Along the last axis.
FLAG = Kind("booleans, or numbers that are all 0 or 1 (a discount is not a flag)", 0, 1, True)
COUNT = Kind("a whole number of at least 1", 1, whole=True)
INDEX = Kind("a whole number of at least 0", 0, whole=True)
BIT = Kind("0 or 1", 0, 1, True)
CHOICE = Kind("one of its samples")
OBJECT = Kind("no number")  # Such as a network.

# The axis "row" stands for all the axes of a call's first array, usually time and batch. So a row
# is one step of one environment. Any other axis has the same size in all arguments of a call.
ROWS = ("row",)
ACTIONS = ("row", "action")
_ACTION_ATOMS = ("row", "action", "atom")
_ACTION_QUANTILES = ("row", "action", "quantile")


class Argument(NamedTuple):
    """A parameter of one of tdref's functions, or another input or output of user code.

    Attributes:
        kind: What its entries may be.
        axes: The names of its axes. A single number has none.
        symbol: How formulas write it.
        samples: The values to test with. If there are none, any value of its kind is drawn.
        simplest: The values that a failing test case is shrunk towards, best first. If there are
            none, it is not shrunk. For a flag, the first is also what `None` means.
        synonyms: What other libraries call it, separated by spaces, the least ambiguous first.
        per_row: Whether this number may also be an array, with one entry for each row.
        successor: The argument that holds the same thing for the next state.
        into: For an index, the axis that it counts along.
        per_sequence: Whether it has one entry for each sequence, and so no time axis.
        is_label: Whether its entries only say which rows belong together, as group ids do.
    """

    kind: Kind
    axes: tuple[str, ...] = ()
    symbol: str = ""
    samples: tuple[float | str, ...] = ()
    simplest: tuple[float, ...] = (0,)
    synonyms: str = ""
    per_row: bool = False
    successor: str = ""
    into: str = ""
    per_sequence: bool = False
    is_label: bool = False


# fmt: off
ARGUMENTS: dict[str, Argument] = {
    # Hyperparameters.
    "gamma": Argument(RATE, symbol="γ", per_row=True,
        samples=(0.99, 0.9, 0.5, 1.0, 0.0), simplest=(0.5, 1.0, 0.0),
        synonyms="discount discount_factor discounting discount_rate g γ"),
    "lam": Argument(RATE, symbol="λ", per_row=True,
        samples=(0.95, 0.8, 0.5, 1.0, 0.0), simplest=(0.5, 1.0, 0.0),
        synonyms="gae_lambda lambda_ lmbda lambd lamda lamb lmbd lambda_coefficient gae_lam "
        "td_lambda trace_decay _lambda lmda gae_lmbda gae_tau lambda_gae lambda "
        "gae_param lambda_value q_lambda λ tau beta decay l"),
    "alpha": Argument(RATE, symbol="α", samples=(0.1, 0.25, 0.5, 1.0, 0.0), simplest=(0.5, 1.0),
        synonyms="lr learning_rate step_size stepsize"),
    "epsilon": Argument(RATE, symbol="ε", samples=(0.25, 0.1, 0.0, 1.0, 0.5), simplest=(0.5,),
        synonyms="eps"),
    "n": Argument(COUNT, symbol="n", per_row=True, samples=(1, 2, 3, 4, 5), simplest=(1, 2, 3),
        synonyms="n_step n_steps nstep nsteps num_steps m k horizon"),
    "rho_max": Argument(SIZE, symbol="ρ̄", samples=(1.0, 2.0, 0.75, 1.0, 20.0), simplest=(1.0,),
        synonyms="rho_bar rho_clip rho_thresh clip_rho_threshold"),
    "c_max": Argument(SIZE, symbol="c̄", samples=(1.0, 0.5, 1.0, 1.25, 0.75, 4.0), simplest=(1.0,),
        synonyms="c_bar c_clip c_thresh clip_c_threshold"),
    "pg_rho_max": Argument(SIZE, symbol="ρ̄ₚ",
        samples=(1.0, 0.5, 2.0, 20.0, 1.0, 1.5, 0.75), simplest=(1.0,),
        synonyms="clip_pg_rho_threshold pg_rho_bar pg_rho_clip"),
    "temperature": Argument(SIZE, symbol="α",
        samples=(0.5, 0.2, 1.0, 0.0, 0.01, 4.0), simplest=(0.5, 1.0),
        synonyms="alpha ent_coef entropy_coef temp"),
    "kappa": Argument(SIZE, symbol="κ", samples=(1.0, 0.5, 2.0, 0.01, 10.0), simplest=(1.0,),
        synonyms="huber_param"),
    "kl_coef": Argument(SIZE, symbol="β",
        samples=(0.5, 0.1, 0.001, 0.0, 1.0, 2.0), simplest=(0.5, 1.0),
        synonyms="beta kl_ctl kl_ratio kl_coeff kl_beta"),
    "clip": Argument(SIZE, symbol="ε", samples=(0.2, 0.25, 0.1, 0.5, 0.02), simplest=(0.25, 0.5),
        synonyms="clip_coef clip_range cliprange clip_ratio clip_eps clip_epsilon clip_param "
        "eps_clip policy_clip ppo_clip clip_value clip_low cliprange_low clip_ratio_low "
        "clip_eps_low epsilon_low eps_low epsilon eps"),
    "clip_high": Argument(SIZE, symbol="εʰ", samples=(0.28, 0.5, 0.125, 1.0, 0.2), simplest=(0.5,),
        synonyms="cliprange_high clip_ratio_high clip_eps_high eps_clip_high epsilon_high "
        "clip_range_high eps_high"),
    "average": Argument(CHOICE, samples=("tokens", "sequences"), simplest=()),
    "eps": Argument(SIZE, symbol="ε", samples=(1e-6, 1e-4, 1e-5), simplest=(), synonyms="epsilon"),
    "ddof": Argument(BIT, symbol="d", samples=(1, 0), simplest=(1,), synonyms="correction"),
    "scale": Argument(CHOICE, samples=(True, False), simplest=(),
        synonyms="norm_adv_by_std_in_grpo scale_rewards"),
    "trace": Argument(CHOICE, samples=("accumulating", "replacing", "clearing"), simplest=()),
    "debias": Argument(CHOICE, samples=(False, True), simplest=()),

    # One number for each step or token.
    "rewards": Argument(TERM, ROWS, "r",
        synonyms="reward rew rews r r_t token_level_rewards"),
    # Tabular TD(λ) also takes `values`, but with one entry for each state.
    "values": Argument(TERM, ROWS, "V", successor="next_values",
        synonyms="value v vs vals val v_tm1 v_s state_value state_values value_preds vpreds vpred"),
    "next_values": Argument(TERM, ROWS, "V′",
        synonyms="next_state_value next_vals v_next v_t v_s_ next_v values_next vs_ "
        "next_state_values next_value_preds"),
    "action_values": Argument(TERM, ROWS, "Q"),
    "td_errors": Argument(TERM, ROWS, "δ", synonyms="td_delta delta deltas td_error td"),
    "samples": Argument(TERM, ROWS, "θ", synonyms="x xs data series"),
    "ratios": Argument(RATIO, ROWS, "ratio", samples=(1, 0, 0.25, 0.75, 1.5, 2.5), simplest=(1,),
        synonyms="rho rhos rho_tm1 ratio importance_weights prob_ratios prob_ratios_t"),
    "scores": Argument(TERM, ROWS, "R", per_sequence=True, synonyms="score rewards reward r"),
    "groups": Argument(INDEX, ROWS, "g", is_label=True,
        synonyms="index group_ids uid uids prompt_ids"),
    "turn_ids": Argument(INDEX, ROWS, "turn", synonyms="turn_id turn_index turn_indices turns"),
    "turn_starts": Argument(FLAG, ROWS, "start", synonyms="turn_start is_turn_start"),
    "kl": Argument(TERM, ROWS, "KL", synonyms="kls kld approx_kl log_ratio"),
    "log_probs": Argument(TERM, ROWS, "logπ", successor="next_log_probs",
        synonyms="new_log_probs new_log_prob new_logprobs new_logprob newlogprob new_logp "
        "log_prob logprobs logprob logp logps per_token_logps action_log_probs log_pi"),
    "old_log_probs": Argument(TERM, ROWS, "logπ°",
        synonyms="old_log_prob old_logprobs old_logprob old_logp old_logps logp_old log_probs_old "
        "log_prob_old old_per_token_logps old_action_log_probs prev_log_probs old_log_pi"),
    "terminated": Argument(FLAG, ROWS, "term",
        synonyms="terminal terminals termination terminations term terms absorbing "
        "terminateds dw is_terminal is_terminals"),
    "truncated": Argument(FLAG, ROWS, "trunc",
        synonyms="truncation truncations trunc truncs timeouts time_outs truncateds truncation_t"),
    "mask": Argument(FLAG, ROWS, "mask", simplest=(1,),
        synonyms="response_mask action_mask loss_mask completion_mask eos_mask attention_mask "
        "masks"),

    # The actions of the next state.
    "next_q": Argument(TERM, ACTIONS, "Q′", synonyms="q_t q_next next_q_values"),
    "next_target_q": Argument(TERM, ACTIONS, "Q⁻′"),
    "next_policy": Argument(PROBABILITY, ACTIONS, "π′", simplest=()),
    "legal": Argument(FLAG, ACTIONS, simplest=(1,), synonyms="legal_mask legal_actions"),
    "next_actions": Argument(INDEX, ROWS, "a′", into="action",
        synonyms="a_t next_action a_next next_a a2 a_ a_prime new_action action2"),

    # Several critics, and distributions.
    "next_critics": Argument(TERM, ("row", "critic"), "Q′",
        synonyms="next_qs next_q_values next_q target_q q_next next_value"),
    "next_log_probs": Argument(TERM, ROWS, "logπ′",
        synonyms="next_log_prob next_log_pi next_state_log_pi logp_next next_logp "
        "log_prob_next log_probs_next log_pi_next next_logprob next_logprobs logp_a2"),
    "atoms": Argument(GRID, ("atom",), "z", simplest=(), synonyms="support z"),
    "next_probs": Argument(PROBABILITY, _ACTION_ATOMS, "p′", simplest=(),
        synonyms="next_pmfs next_dist next_distribution"),
    "next_online_probs": Argument(PROBABILITY, _ACTION_ATOMS, "p°′", simplest=()),
    "next_quantiles": Argument(TERM, _ACTION_QUANTILES, "θ′"),
    "quantiles": Argument(TERM, ("row", "quantile"), "θ",
        synonyms="current_quantiles pred_quantiles pred predictions theta"),
    "targets": Argument(TERM, ("row", "target"), "y",
        synonyms="target_quantiles target target_theta"),

    # Tabular methods, and the losses of Q-networks.
    "q": Argument(TERM, ("state", "action"), "Q", synonyms="table q_table qtable q_values"),
    "transitions": Argument(OBJECT, simplest=(), synonyms="transition"),
    "coins": Argument(INDEX, ROWS, samples=(0, 1), synonyms="coin"),  # The table that is updated.
    "states": Argument(INDEX, ROWS, "s", simplest=(), successor="next_states", into="state",
        synonyms="obs state s s_t observation"),
    "next_states": Argument(INDEX, ROWS, "s′", simplest=(), into="state",
        synonyms="next_obs next_state s_next next_s s2 s_ s_prime sp new_state state_next "
        "next_observation state2"),
    "actions": Argument(INDEX, ROWS, "a", successor="next_actions", into="action",
        synonyms="action act acts a"),
    # How many rewards an n-step transition has summed.
    "steps": Argument(COUNT, ROWS, "m", samples=(1, 2, 3, 1, 2, 5, 20), simplest=(1,)),
    "network": Argument(OBJECT, simplest=(),
        synonyms="net model q_net q_network online policy_net params q_params online_params"),
    "target_network": Argument(OBJECT, simplest=(),
        synonyms="target_net target target_model target_params"),

    # No function of tdref takes the rest. First, each step's own state, beside its successor.
    "q_values": Argument(TERM, ACTIONS, "Q", successor="next_q", synonyms="q_vals q_val"),
    "target_q": Argument(TERM, ACTIONS, "Q⁻", successor="next_target_q"),
    "policy": Argument(PROBABILITY, ACTIONS, "π", simplest=(), successor="next_policy"),
    "legal_now": Argument(FLAG, ACTIONS, simplest=(1,), successor="legal"),
    "critics": Argument(TERM, ("row", "critic"), "Q", successor="next_critics"),
    "probs": Argument(PROBABILITY, _ACTION_ATOMS, simplest=(), successor="next_probs"),
    "online_probs": Argument(PROBABILITY, _ACTION_ATOMS, simplest=(),
        successor="next_online_probs"),
    "action_quantiles": Argument(TERM, _ACTION_QUANTILES, "θ", successor="next_quantiles"),

    # Other inputs that user code may take. `tdref.oracle.views` computes most of them.
    "next_q1": Argument(TERM, ROWS,
        synonyms="target_q1 q1_next qf1_next_target q1_target q1_pi_targ q1"),
    "next_q2": Argument(TERM, ROWS,
        synonyms="target_q2 q2_next qf2_next_target q2_target q2_pi_targ q2"),
    "log_ratios": Argument(TERM, ROWS, synonyms="log_ratio logratio"),
    "v_min": Argument(TERM, synonyms="vmin"),
    "v_max": Argument(TERM, synonyms="vmax"),
    "n_atoms": Argument(COUNT, synonyms="num_atoms atom_size nb_atoms natoms"),
    "delta_z": Argument(SIZE, synonyms="dz"),
    "last_value": Argument(TERM, ("column",),
        synonyms="last_values last_val next_value bootstrap_value final_value next_val "
        "bootstrap_values bootstrap last_v"),
    "last_max_q": Argument(TERM, ("column",), synonyms="max_last_q last_q last_value final_value"),
    "traces": Argument(TERM, ("state", "action"),
        synonyms="eligibility_traces eligibility_trace eligibility e_trace e z"),
    "cu_seqlens": Argument(INDEX, ("boundary",), synonyms="cu_seq_lens cu_seqlens_q offsets"),
    "seq_lens": Argument(COUNT, ("sequence",), synonyms="seqlens seq_lengths packed_seq_lens"),
    "group_size": Argument(COUNT,
        synonyms="num_generations n_samples_per_prompt num_samples rloo_k k g"),
    "critic_lam": Argument(RATE, symbol="λᵛ", samples=(1.0, 0.75, 0.5), simplest=(1.0,),
        synonyms="lam_critic critic_lambda lambda_critic value_lam lam_value"),
    "last_done": Argument(FLAG, ("column",), synonyms="next_done"),
    "dones": Argument(FLAG, ROWS, synonyms="done end_flag is_done global_done"),
    "continues": Argument(FLAG, ROWS, simplest=(1,),
        synonyms="masks mask not_done not_dones notdone nonterminal"),
    "episode_starts": Argument(FLAG, ROWS, synonyms="episode_start firsts is_first starts"),
    "discounts": Argument(RATE, ROWS, synonyms="discount_t gammas pcontinues"),

    # Outputs. C51's projection reads the first two: where each atom moves, and its probability.
    "places": Argument(TERM, ("row", "atom")),
    "masses": Argument(TERM, ("row", "atom")),
    "advantages": Argument(TERM, ROWS, "A", synonyms="advantage adv advs adv_t gae gaes"),
    "returns": Argument(TERM, ROWS, "G",
        synonyms="return ret rets value_target value_targets targets"),
}
# fmt: on

# Parameters that say how to compute a result, and not what it is.
OPTIONS = ("time_axis", "differentiable")
