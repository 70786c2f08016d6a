"""Formula text to a checked syntax tree. Nothing here needs data."""
