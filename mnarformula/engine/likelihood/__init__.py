"""A spec to its log density."""
