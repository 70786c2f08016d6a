"""Lay the records out as Markdown."""

from tests.long.benchmarks.cases import CASES
from tests.long.benchmarks.job import OURS
from tests.long.benchmarks.rates import agreement, least_ess, rate

OVER_BEST_PEER, MOST_GROWTH, MOST_GB = 2, 12, 4
_NOTES = """\
Each side runs in a new process with a warm disk cache. Its time covers building, compiling and sampling,
but not imports. We and nutpie keep 4,000 draws, and JAGS 20,000. ESS is the least bulk ESS over the
parameters. "Agree" compares every posterior mean and SD, and gives the largest gap in Monte Carlo errors.
A peer marked "stopped" met its time limit, and its rate is a bound: the rate after warm-up, as if compiling
and warming up were free; or, if it had no draws yet, the rate had it finished then with independent draws."""


def markdown(records):
    """Give every table for which there are records."""
    done = {key: record for key, record in records.items() if "seconds" in record}
    fits = _table(
        ["case", "people", "our s", "our ESS/s", "peer", "its s", "its ESS/s", "ratio", "target", "agree"],
        _fit_rows(done),
    )
    parts = [
        fits,
        fits and _NOTES,
        _table(["benchmark", "ours", "peer", "result", "target", "agree"], _other_rows(done)),
        _table(["case", "usual size, s", "ten times, s", "growth", "target"], _growth_rows(done)),
        _table(["call", "559 people, s", "5,590 people, s"], _call_rows(done)),
        _imports(done),
        "\n".join(f"- {note}" for note in _remarks(records)),
    ]
    return "\n\n".join(filter(None, parts))


def faults(records):
    """List the crashes and the disagreements."""
    for key, record in records.items():
        if "error" in record:
            yield f"`{key}` failed: {record['error']}"
        for name, call in record.get("calls", {}).items():
            if "error" in call:
                yield f"`{name}` in `{key}` failed: {call['error']}"
        case, side = key.rsplit("/", 1)
        verdict = side != OURS and agreement(records.get(f"{case}/{OURS}", {}), record)
        if verdict and verdict.differs:
            yield f"`{key}` disagrees with us. {verdict}"


def _table(header, rows):
    lines = [f"| {' | '.join(str(cell).replace('|', r'\|') for cell in row)} |" for row in [header, *rows]]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if lines[1:] else ""


def _number(value):
    return f"{value:,.0f}" if value >= 99.5 else f"{value:#.2g}".rstrip(".") if value >= 0.01 else "< 0.01"


def _verdict(target, met, bound=False):
    return f"{target}: {'met' if met else 'not shown' if bound else 'MISSED'}"


def _peers(done, name, size, ours):
    found = {key.rsplit("/", 1)[1]: each for key, each in done.items() if key.startswith(f"{name}/{size}/")}
    return {side: each for side, each in found.items() if side != OURS and each["data"] == ours["data"]}


def _fit_rows(done):
    for name, case in CASES.items():
        for size in case.best:
            if not (ours := done.get(f"{name}/{size}/{OURS}")):
                continue
            start = [case.title, f"{ours['people']:,}", _number(ours["seconds"]), _number(rate(ours).value)]
            peers = _peers(done, name, size, ours)
            if not peers:
                yield start + [""] * 6
            for side, peer in peers.items():
                theirs = rate(peer)
                ratio = rate(ours).value / theirs.value
                target = case.targets.get(side, OVER_BEST_PEER) if size == 1 else OVER_BEST_PEER
                yield [
                    *start,
                    side,
                    _number(peer["seconds"]) + ", stopped" * theirs.bound,
                    "≤ " * theirs.bound + _number(theirs.value),
                    "≥ " * theirs.bound + _number(ratio),
                    _verdict(target, ratio >= target, theirs.bound),
                    agreement(ours, peer) or "too few draws",
                ]


def _growth_rows(done):
    for name, case in CASES.items():
        usual, large = (done.get(f"{name}/{size}/{OURS}") for size in (1, 10))
        if usual and large:
            growth = large["seconds"] / usual["seconds"]
            times = map(_number, (usual["seconds"], large["seconds"], growth))
            yield [case.title, *times, _verdict(f"≤ {MOST_GROWTH}", growth <= MOST_GROWTH)]


def _seconds(record):
    return f"{_number(record['seconds'])} s"


def _race(title, ours, peers, target, describe=_seconds, sound=True):
    """Make the row of a benchmark in which we should finish `target` times sooner."""
    if not peers:
        return [title, describe(ours), "", "", "", ""]
    ((side, peer),) = peers.items()
    ratio, bound = peer["seconds"] / ours["seconds"], peer.get("stopped", False)
    result = f"{'≥ ' * bound}{_number(ratio)} times sooner"
    verdict = _verdict(target, sound and ratio >= target, sound and bound)
    return [title, describe(ours), f"{side}: {describe(peer)}", result, verdict, agreement(ours, peer) or ""]


def _describe_grid(record):
    ending = (
        ", stopped"
        if record.get("stopped")
        else f", {record['failed']} failed"
        if record.get("failed")
        else ""
    )
    return f"{_seconds(record)}, {record['cells']} cells{ending}, least ESS {record['ess']:,.0f}"


def _other_rows(done):
    if ours := done.get(f"grid/1/{OURS}"):
        sound = ours["ess"] >= 1000 and not ours["failed"]
        yield _race("The paper's grid", ours, _peers(done, "grid", 1, ours), 10, _describe_grid, sound)
    if ours := done.get(f"unseen/1/{OURS}"):
        yield _race("A new formula, 200 rows", ours, _peers(done, "unseen", 1, ours), 2)
        count = ours["second"]["compiled"]
        verdict = _verdict("none", not count)
        yield [
            "A second fit, other terms",
            _seconds(ours["second"]),
            "",
            f"{count} compilations",
            verdict,
            "",
        ]
    if ours := done.get(f"cold/1/{OURS}"):

        def describe(record):
            return f"{_seconds(record)}, after {_number(record['imports'])} s of imports"

        yield _race("The first fit, empty cache", ours, _peers(done, "cold", 1, ours), 1, describe)
        shown = ours["shown"]
        cells = [_seconds(shown), "", shown["text"]] if shown else ["", "", "none"]
        yield ["Its first message", *cells, _verdict("shown", bool(shown)), ""]
    for name, title in (("national", "The paper's model"), ("wide", "20 incomplete covariates")):
        if ours := done.get(f"{name}/1/{OURS}"):
            cost = f"{_seconds(ours)}, least ESS {least_ess(ours):,.0f}"
            verdict = _verdict(f"< {MOST_GB} GB", ours["peak_gb"] < MOST_GB)
            yield [
                f"{title}, {ours['people']:,} people",
                cost,
                "",
                f"peak {ours['peak_gb']:.2f} GB",
                verdict,
                "",
            ]


def _call_rows(done):
    runs = [done.get(f"calls/{size}/{OURS}") for size in (1, 10)]
    columns = [{"import": {"seconds": run["imports"]}} | run["calls"] if run else {} for run in runs]
    for name in columns[0] | columns[1]:
        calls = [column.get(name) for column in columns]
        yield [
            f"`{name}`",
            *("" if not c else "failed" if "error" in c else _number(c["seconds"]) for c in calls),
        ]


def _imports(done):
    times = {}
    for key, record in done.items():
        side = key.rsplit("/", 1)[1]
        library = {OURS: "mnarformula", "jags": "rjags", "bambi": "Bambi and nutpie"}.get(
            side, "PyMC and nutpie"
        )
        times.setdefault(library, []).append(record["imports"])
    medians = [f"{library} {_number(sorted(each)[len(each) // 2])} s" for library, each in times.items()]
    return f"Median time to import: {', '.join(medians)}." if medians else ""


def _remarks(records):
    yield from faults(records)
    if any(record["quick"] for record in records.values()):
        yield "This was a quick run, whose figures and verdicts mean nothing."
    for key, record in records.items():
        if "skipped" in record:
            yield f"`{key}` was skipped: {record['skipped']}."
        if key.endswith(OURS):
            yield from (f"`{key}` gave {warning}" for warning in record.get("warnings", []))
    yield from sorted({record["machine"] for record in records.values()})
    if len(runs := {record["run"] for record in records.values()}) > 1:
        yield f"These figures come from {len(runs)} runs, from {min(runs)} to {max(runs)}."
