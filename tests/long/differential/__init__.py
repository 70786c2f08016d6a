"""The default fit against a slow, independent reference, on small models drawn at random.

``python -m tests.long.differential --help`` describes the command. To look into one seed::

    from tests.long.differential.comparison import compare, model_and_reference
    model, reference = model_and_reference(17, cache="some/folder")
    compare(model.fit(), reference)
"""
