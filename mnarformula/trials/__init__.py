"""Intercurrent events, and the distributions that reference-based strategies give the responses after them."""
