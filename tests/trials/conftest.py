from tests.results.conftest import fit_at, make_trial

__all__ = ["fit_at", "make_trial"]
