"""Vector arithmetic, recorded once and replayed with its gradient."""
