"""A model in the terms of PyMC and Bambi."""
