"""The default fit against a slow, independent reference, on small models drawn at random.

``python -m tests.long.differential --help`` describes the command. To look into one seed::

    case = generator.draw_case(17)
    fit = comparison.model_of(case).fit()
    comparison.compare(fit, cache.reference_of(case, "some/folder"))
"""
