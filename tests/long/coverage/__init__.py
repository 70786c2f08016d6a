"""Coverage and bias of the default fit at fixed truths: ``python -m tests.long.coverage``."""
