"""The code that runs the formulas of `tdref.maths` on arrays. No formula is written here.

An estimator such as GAE is written as a row function: the formula for one timestep. Three engines
run that same function over a whole rollout:

- `plain`: Python loops. They are exact on fractions and symbols.
- `compiled`: Numba loops, for floats in the CPU's memory.
- `array_engine`: torch or JAX operations, for gradients, `jit` and other devices.

Start with `estimator`, which checks a call and chooses its engine.
"""
