"""Tiny panel models, each with its joint density written out by hand."""

import numpy as np
from scipy import stats

import mnarformula as mf
from tests.engine.likelihood.brute import Case, Line, Whole
from tests.engine.likelihood.cross_sections import FAMILIES, HEAVY, table
from tests.engine.likelihood.densities import event, line, normal, only, pieces

PANEL = {"id": "id", "time": "t"}


def shared_covariate(kind, key):
    """x belongs to a person or a cluster, and is missing for a whole one."""

    def joint(p, v):
        own = event(v.x, line(p, "x_")) if kind == "binary" else normal(v.x, line(p, "x_"), p["x_sigma"])
        seen = only(v.t > 0, event(v.y_seen, line(p, "observed_", y=v.y, x=v.x)))
        mean = line(p, x=v.x, z=v.z) + v[f"1|{key}"]
        return only(v[f"first_of_{key}"], own) + normal(v.y, mean, p["sigma"]) + seen

    data = table(15, 2, {"x": f"{kind} by {key}"}, y=[1, 9], x=range(6))
    options = PANEL | {"impute": "x ~ 1", "missingness": "observed ~ y + x"}
    spaces = {"y": Line(), "x": Whole(2) if kind == "binary" else Line()}
    return Case(f"y ~ x + z + (1|{key})", data, joint, spaces, options, ((f"1|{key}",),), {"x": key})


def changing_covariate():
    def joint(p, v):
        later = normal(v.x, line(p, "x_", **{"lag(x)": v.lag("x")}), p["x_sigma"])
        own = np.where(v.t > 0, later, normal(v.x, line(p, "x_first_"), p["x_first_sigma"]))
        return own + normal(v.y, line(p, x=v.x), p["sigma"])

    return Case("y ~ x", table(7, 3, x=[0, 4, 7, 8, 9, 11]), joint, {"x": Line()}, PANEL)


def slopes(family, correlated=True):
    """The covariate under a random slope is incomplete."""
    kind, space, density = FAMILIES[family]

    def joint(p, v):
        eta = line(p, x=v.x) + v["1|id"] + v["x|id"] * v.x
        seen = only(v.t > 0, event(v.y_seen, line(p, "observed_", y=v.y)))
        return density(v.y, eta, p.get) + seen + only(v.t > 0, event(v.x, line(p, "x_")))

    data = table(5, 3, {"y": kind, "x": "binary"}, y=[2], x=[2, 4])
    options = PANEL | {"family": family, "impute": "x ~ 1", "missingness": "observed ~ y"}
    effects = (("1|id", "x|id"),) if correlated else (("1|id",), ("x|id",))
    formula = f"y ~ x + (x{'|' if correlated else '||'}id)"
    return Case(formula, data, joint, {"y": space, "x": Whole(2)}, options, effects)


def groups(family, other):
    """People's effects are crossed with the waves' or nested in the clusters'."""
    kind, space, density = FAMILIES[family]

    def joint(p, v):
        own = density(v.y, line(p, z=v.z) + v["1|id"] + v[f"1|{other}"], p.get)
        return own + only(v.t > 0, event(v.y_seen, line(p, "observed_", y=v.y)))

    data = table(15, 3, {"y": kind}, y=[1, 8]).assign(h=lambda rows: (rows.h + rows.t) % 3)
    options, effects = PANEL | {"family": family, "missingness": "observed ~ y"}, (("1|id",), (f"1|{other}",))
    return Case(f"y ~ z + (1|id) + (1|{other})", data, joint, {"y": space}, options, effects)


def shared_parameter():
    def joint(p, v):
        eta = line(p, "observed_", **{'ranef("1|id")': v["1|id"]})
        return normal(v.y, line(p, z=v.z) + v["1|id"], p["sigma"]) + event(v.y_seen, eta)

    options = PANEL | {"missingness": 'observed ~ ranef("1|id")'}
    return Case("y ~ z + (1|id)", table(6, 2, y=[0, 1, 3, 4]), joint, {"y": Line()}, options, (("1|id",),))


def effects_in_missingness():
    def joint(p, v):
        eta = line(p, "observed_", y=v.y) + v["observed_1|id"]
        return normal(v.y, line(p, z=v.z), p["sigma"]) + event(v.y_seen, eta)

    options, effects = PANEL | {"missingness": "observed ~ y + (1|id)"}, (("observed_1|id",),)
    return Case("y ~ z", table(6, 2, y=[0, 3, 4]), joint, {"y": Line()}, options, effects)


def dropout(residuals, family, intercepts=False):
    """Three waves. Person 0 leaves at the second, person 1 at the third, and person 2 skips the second."""

    def joint(p, v):
        apart = np.abs(np.subtract.outer(range(3), range(3)))
        if residuals == "unstructured":
            a, b, c = (p[f"rho[{pair}]"] for pair in ("0, 1", "0, 2", "1, 2"))
            sd = np.array([p[f"sigma[{wave}]"] for wave in range(3)])
            shape = np.array([[1, a, b], [a, 1, c], [b, c, 1]]) * np.outer(sd, sd)
        else:
            shape = p["sigma"] ** 2 * p["rho"] ** (apart if residuals == "ar1" else apart > 0)
        law = (
            stats.multivariate_t(shape=shape, df=p["nu"])
            if family == "t"
            else stats.multivariate_normal(cov=shape)
        )
        own = np.atleast_1d(law.logpdf(v.y - line(p, z=v.z) - v.get("1|id", 0)))[:, None] / 3
        stayed = np.maximum.accumulate(v.y_seen[:, ::-1], axis=1)[:, ::-1]
        eta = line(p, "dropout_", level=v.lag("y"), change=v.y - v.lag("y"))
        return own + only((v.t > 0) & (np.roll(stayed, 1, axis=1) == 1), event(1 - stayed, eta))

    options = PANEL | {"family": family, "residuals": residuals, "missingness": "dropout ~ level + change"}
    formula, effects = ("y ~ z + (1|id)", (("1|id",),)) if intercepts else ("y ~ z", ())
    spaces = {"y": HEAVY if family == "t" else Line(reach=8)}
    return Case(formula, table(8, 3, y=[1, 2, 5, 7]), joint, spaces, options, effects)


def paper():
    """Person 0 lacks the first wave's pay, person 1 the second's and education, and person 2 both waves' pay."""

    def joint(p, v):
        mean = line(p, z=v.z, x=v.x) + v["1|id"]
        pay = stats.t.logpdf(np.log(v.y), p["nu"], mean, p["sigma"]) - np.log(v.y)
        degree = np.where(v.lag("x") == 1, np.log(v.x), event(v.x, line(p, "x_")))
        terms = pieces("level", v.lag("y"), 1) | pieces("change", v.y - v.lag("y"), 0)
        return pay + only(v.t > 0, degree + event(v.y_seen, line(p, "observed_", **terms)))

    data = table(9, 2, {"y": "positive"}, y=[0, 3, 4, 5, 7])
    data["x"] = [0, 0, 0, np.nan, 0, np.nan, 1, np.nan, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1]
    options = PANEL | {
        "family": "t",
        "missingness": "observed ~ pw(level, 1) + pw(change, 0)",
        "impute": mf.Impute("x ~ 1", absorbing=1),
    }
    spaces, values = {"y": Line("log", reach=15, core=0.8), "x": Whole(2)}, {"sigma": 0.5, "1|id_sigma": 0.5}
    return Case("log(y) ~ z + x + (1|id)", data, joint, spaces, options, (("1|id",),), values=values)


def absorbing_chain():
    def joint(p, v):
        degree = np.where(v.lag("x") == 1, np.log(v.x), event(v.x, line(p, "x_", z=v.z)))
        return normal(v.y, line(p, x=v.x), p["sigma"]) + only(v.t > 0, degree)

    x = [0, np.nan, np.nan, 1, 0, np.nan, np.nan, np.nan, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1, 1, 1]
    options = PANEL | {"impute": mf.Impute("x ~ z", absorbing=1)}
    return Case("y ~ x", table(5, 4).assign(x=x), joint, {"x": Whole(2)}, options)


def lagged_response():
    def joint(p, v):
        later = normal(v.y, line(p, **{"lag(y)": v.lag("y")}), p["sigma"])
        later = later + event(v.y_seen, line(p, "observed_", change=v.y - v.lag("y")))
        return np.where(v.t > 0, later, normal(v.y, line(p, "y_first_"), p["y_first_sigma"]))

    options = PANEL | {"missingness": "observed ~ change"}
    return Case("y ~ lag(y)", table(7, 3, y=[0, 4, 7, 8, 9, 11]), joint, {"y": Line()}, options)


def waves_and_items():
    """A wave is absent if both y and x are; otherwise y alone may be missing."""

    def joint(p, v):
        present = np.maximum(v.y_seen, v.x_seen)
        later = event(v.x, line(p, "x_")) + event(present, line(p, "present_", y=v.y))
        later = later + only(present, event(v.y_seen, line(p, "observed_", y=v.y)))
        return normal(v.y, line(p, x=v.x), p["sigma"]) + only(v.t > 0, later)

    data = table(9, 2, {"x": "binary"}, y=[1, 3, 5, 7], x=[1, 3, 9])
    options = PANEL | {"impute": "x ~ 1", "missingness": ["present ~ y", "observed ~ y"]}
    return Case("y ~ x", data, joint, {"y": Line(), "x": Whole(2)}, options)
