site_name: tdref
site_description: The verified reference for temporal-difference learning
strict: true
hooks: [docs/extension/hooks.py]
exclude_docs: |
  /extension/
  /wrong/
  __pycache__/
validation:
  omitted_files: warn
  absolute_links: relative_to_docs
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  logo: assets/icon.svg
  favicon: assets/icon.svg
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - search.highlight
    - toc.integrate
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      accent: custom
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      accent: custom
      toggle: {icon: material/weather-sunny, name: Switch to light}
extra_css: [assets/site.css, assets/theorems.css, assets/lessons.css, assets/figures.css]
extra_javascript: [assets/products.js, assets/sliders.js]

plugins:
  - search:
      separator: '[\s\-_.,:()]+'
markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - tables
  - toc: {permalink: true, toc_depth: 2}
  - pymdownx.details
  - pymdownx.highlight: {line_spans: __line, pygments_lang_class: true}
  - pymdownx.snippets: {base_path: !relative $config_dir, check_paths: true}
  - pymdownx.superfences

nav:
  - Home:
      - Overview: index.md
      - Installation: install.md
  - Test your code:
      - Which command to use: which.md
      - "A script: tdref watch": watch.md
      - "Tables, old Gym and notebooks": watch-tables.md
      - "A function: tdref check": check.md
      - "A rollout: tdref audit": audit.md
      - Fault catalogue: faults.md
      - Recipes: recipes.md
      - Library survey: survey.md
  - Derivations:
      - Overview: derivations/index.md
      - Returns and TD errors: derivations/returns.md
      - Telescoping: derivations/k-step.md
      - The EWMA: derivations/ewma.md
      - GAE: derivations/gae.md
      - Bias and variance: derivations/bias.md
      - The effective horizon: derivations/horizon.md
      - Shaping and baselines: derivations/shaping.md
      - Bellman equations: derivations/bellman.md
      - Optimal values: derivations/optimality.md
      - Sarsa and Q-learning: derivations/sarsa.md
      - Multi-step targets: derivations/multi-step.md
      - The back-correction: derivations/back-correction.md
      - TD(λ) and Sarsa(λ): derivations/traces.md
      - Neural TD and DQN: derivations/neural.md
      - TD3, Soft Actor-Critic: derivations/critics.md
      - C51 and QR-DQN: derivations/distributions.md
      - V-trace and Retrace: derivations/off-policy.md
      - Invariants of TD methods: derivations/invariants.md
      - "PPO: the clipped loss": derivations/ppo.md
      - Tokens: derivations/tokens.md
      - GRPO and RLOO: derivations/groups.md
      - Common slips: slips.md
      - Notation: derivations/notation.md
  - Guides:
      - Conventions: conventions.md
      - Critics, distributions and tokens: targets.md
      - Tables, traces and networks: control.md
      - Training: training.md
      - What is proved: trust.md
      - Performance: performance.md
  - API:
      - Returns and advantages: api/estimators.md
      - Targets: api/targets.md
      - Language models: api/language-models.md
      - Tables and traces: api/tabular.md
      - Networks: api/neural.md
      - Testing functions: api/oracle.md
      - Details of check: api/check.md
      - Details of audit: api/audit.md
      - Pipelines: api/pipelines.md
      - Hypothesis strategies: api/strategies.md
      - Test vectors: api/vectors.md
      - Training: api/training.md
      - Command line: cli.md
  - Contributing:
      - Architecture: architecture.md
      - Running the tests: testing.md
      - Adding an estimator: extending.md
      - Mutation tests: mutation.md
