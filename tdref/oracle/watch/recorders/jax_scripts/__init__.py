"""The recorders for scripts that train Flax networks with `jax.grad`, with `jit` left on.

A compiled function runs no Python, so each hook has two halves. The first runs while JAX *traces*
the script, and adds a callback to the compiled program. The second is that callback, which gets
NumPy arrays on the *host* each time that the program runs.

    gymnax_environments, gymnax_episodes   plant rewards and episode ends, and record the steps
    flax_modules, modules, planted_calls   plant the outputs of linear layers
    distributions                          mark log-probabilities, and plant Gaussian samples
    gradients, loss_graph, updates         read what each loss asks of those outputs
    networks                               tell online networks from target networks
"""
