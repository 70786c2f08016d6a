"""A model in words, equations and DOT."""
