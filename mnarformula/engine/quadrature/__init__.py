"""Which unknowns are integrated out, at which nodes, and how accurately."""
