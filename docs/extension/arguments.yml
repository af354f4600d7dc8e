# What the API pages say of an argument where its docstring, or tdref/arguments.py, does not.
# A key is `function.name`, `module.name` or `name`, and the first of those that is here counts.

shapes:
  transitions: an iterable of Transition
  neural.network: "[batch, …] → [batch, action]"
  target_network: "[batch, …] → [batch, action]"
  neural.states: "[batch, …]"
  neural.next_states: "[batch, …]"
  loss: "[]"
  ppo.log_probs: "[*samples], such as [batch] or [sequence, token]"
  ppo.old_log_probs: "[*samples]"
  ppo.advantages: "[*samples], or [*samples] without its last axis"
  ppo.mask: "[*samples]"
  ewma.lam: number
  token_gae.lam: "number, [*rows], or [*rows] without time"
  turn_gae.lam: "number, [*rows], or [*rows] without time"
  token_rewards.scores: "[*rows] without time"
  tabular.values: "[state]"
  double_q_learning.q: "[2, state, action]"
  coins: "[transition]"
  epsilon_greedy.q: "[…, action]"
  one_hot_network.values: "[state, action]"
  audit.arrays: "[time], or batch axes beside time"
  pipelines.observations: "[*samples, 3]"
  next_observations: "[*samples, 3]"
  as_rows.results: "[*samples]"
  replay_targets.rewards: "[*samples]"
  replay_targets.terminated: "[*samples]"
  replay_targets.discounts: "number or [*samples]"
  exact.policy: "[state, action] or [state]"
  at_start.values: "[state]"

meanings:
  rewards: The reward of each step.
  values: The value of the state that each step starts from.
  next_values: >-
    The value of the true next state. At an episode's end that is the final observation, not the next
    episode's first.
  td_errors: The TD error of each step.
  gamma: The discount.
  lam: λ, the decay of credit. 0 looks one step ahead, and 1 to the episode's end.
  alpha: The step size.
  n: The largest number of rewards in a window, or an integer array with one for each row. An episode's end shortens it.
  tabular.n: The largest number of rewards in a window. An episode's end shortens it.
  terminated: "True where the task ended: the row does not bootstrap, and the sum stops."
  truncated: "True where a time limit ended the episode: the row bootstraps, and the sum stops."
  time_axis: The axis of time. Needed for two or more axes, if a result reads other rows.
  differentiable: Keep the graph of gradients, through every argument.

  next_q: The action values of the true next state of each step.
  next_target_q: The next action values from the second table or network, which values the chosen action.
  legal: True for the actions allowed in the next state.
  next_critics: Each target critic's value of the true next state and the action chosen there.

  scores: The reward of each sampled response.
  groups: "The id of each response's prompt: whole numbers or strings, in any order."
  groups.mask: False leaves a score out of its group. That score is not read, and its result is 0.
  tokens.rewards: The reward at each token.
  tokens.mask: True for the tokens that the policy wrote. The others are not read, and their result is 0.
  tokens.gamma: The discount from one unmasked token to the next.
  tokens.next_values: The value after each token. It is read only where `truncated` is set.
  tokens.terminated: True where a sequence ends, so that another may be packed after it.
  tokens.truncated: True where a response was cut off, so that it bootstraps.

  tabular.q: The table to start from. It is not changed.
  tabular.values: The state values to start from. They are not changed.
  transitions: The steps to replay, in order.
  epsilon: The probability of exploring.
  coins: Which table each step updates, 0 or 1.
  trace: 'What a visit does to a trace: "accumulating", "replacing" or "clearing".'
  epsilon_greedy.q: The values of the actions in one state, or in several.

  network: Gives the value of each action in each state. The gradient is taken with respect to its weights.
  target_network: Values the next states. No gradient reaches it.
  neural.states: The state of each row, as the network takes it.
  neural.actions: The action taken there.
  neural.rewards: The row's reward or, with `steps`, its discounted sum of rewards.
  neural.next_states: The state that the row bootstraps from.
  neural.next_actions: The action taken there.
  neural.terminated: True where the task ended, so that the row has no bootstrap.
  neural.steps: How many rewards each row has summed, if more than one.
  semi_gradient_step.network: The module whose weights change.
  loss: One of the losses above.
  one_hot_network.values: The table that the network's weights start from.

  case: The case that `tdref.check` passed to your function.
  action_space: The action space, if your agent needs one that is not discrete.
  autoreset_mode: '"NextStep", "SameStep" or "Disabled".'

  strategies.options: The options of `tdref.strategies.arguments_for`.
  exact.value: A number, an array, a transition, or a list or dict of them.
  tables.shape: The shape of the array.
  tables.dtype: Its float type.

  env: A Gymnasium environment, or its id.
  exact.env: A Gymnasium environment that publishes its table, its id, or its `Model`.
  exact.policy: The probability of each action in each state, or one action for each state.
  at_start.model: What `tdref.training.model.published_model` returns.
  at_start.values: The value of each state.
  train.method: The name of a method, such as "q_learning" or "dqn".
  train.epsilon: The probability of exploring.
  train.episodes: A run ends after this many episodes.
  train.steps: A run also ends with the episode in which it reaches this many steps.
  train.max_steps: The number of steps at which each episode is truncated.
  train.replay: The size of the replay buffer.
  train.target_every: The number of environment steps between copies to the target network. 0 means no target network.
  train.batch_size: The number of rows in each update of a network.
  train.network: Each run starts from a copy of this module.
  train.progress: Whether to show a progress bar on a terminal.
  runs: How many independent runs to make.
  seed: The random seed. The same seed gives the same result.
  rms_error.method: '"td_lambda" or "true_online_td_lambda".'
  rms_error.episodes: How many episodes each run has.
