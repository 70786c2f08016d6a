"""What each kind of job times. `ours` and `peer` take a `Job`, and return its record."""
