"""The response distributions, each written once for arrays and for traced vectors."""
