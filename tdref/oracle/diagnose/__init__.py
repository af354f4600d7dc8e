"""What `check`, `audit` and `watch` share: the search for faults, the fits and the report."""
