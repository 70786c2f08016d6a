"""A log density to checked draws."""
