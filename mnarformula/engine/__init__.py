"""A spec to checked posterior draws."""
