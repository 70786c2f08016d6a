"""Turn the records into coverage, bias and a verdict, as Markdown."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import stats

from tests.long.coverage.later_scenarios import LATER_SCENARIOS
from tests.long.coverage.methods import METHODS, MICE, OURS
from tests.long.coverage.scenarios import SCENARIOS

# With 200 data sets, coverage has a Monte Carlo error of 1.5 points and bias one of 0.07 SD, so a right method
# stays inside these limits for over 99% of targets.
ENOUGH_DATA_SETS = 200
LEAST_COVERAGE, MOST_COVERAGE, MOST_BIAS = 0.91, 0.99, 0.25
# With fewer, a miss is declared only if a method at the limit would do as badly less often than this.
_EARLY_MISS_CHANCE = 0.005


@dataclass
class Performance:
    """One method's results for one target. A failed fit counts as an interval that missed."""

    data_sets: int
    covered: int
    bias: float  # in SDs of the estimates
    warned: int
    failed: int
    seconds: float  # the median

    @classmethod
    def of(cls, records, target, truth):
        rows = [record["estimates"][target] for record in records if not record["error"]]
        values = np.array([row["mean"] for row in rows])
        return cls(
            data_sets=len(records),
            covered=sum(row["lower"] <= truth <= row["upper"] for row in rows),
            bias=(values.mean() - truth) / values.std(ddof=1) if len(rows) > 1 else np.nan,
            warned=sum(bool(record["warnings"]) for record in records),
            failed=len(records) - len(rows),
            seconds=np.median([record["seconds"] for record in records]),
        )

    @property
    def coverage(self):
        return self.covered / self.data_sets

    @property
    def verdict(self):
        if self.data_sets >= ENOUGH_DATA_SETS:
            passes = LEAST_COVERAGE <= self.coverage <= MOST_COVERAGE and abs(self.bias) < MOST_BIAS
            return "pass" if passes else "MISS"
        finished = self.data_sets - self.failed
        too_narrow = stats.binom.cdf(self.covered, self.data_sets, LEAST_COVERAGE) < _EARLY_MISS_CHANCE
        root = np.sqrt(finished)
        biased = stats.nct.sf(abs(self.bias) * root, finished - 1, MOST_BIAS * root) < _EARLY_MISS_CHANCE
        return "MISS" if too_narrow or biased else "too few"


def performances(records, scenarios):
    """Give a `Performance` by method, then by (scenario's name, target)."""
    grouped, results = defaultdict(list), defaultdict(dict)
    for record in records:
        grouped[record["method"], record["scenario"]].append(record)
    for method in [*METHODS, MICE]:
        for name, scenario in scenarios.items():
            if (method, name) in grouped:
                for target, truth in scenario.truths.items():
                    results[method][name, target] = Performance.of(grouped[method, name], target, truth)
    return dict(results)


def _signed(bias):
    return "n/a" if np.isnan(bias) else f"{bias:+.2f}"


def _markdown(header, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def _by_target(results, scenarios):
    """Describe the first method in full. The others get coverage and bias, and their data sets if those differ."""
    main, *others = results
    header = [
        "Scenario",
        "Target",
        "Truth",
        "Data sets",
        "Coverage",
        "Bias",
        "Warned",
        "Failed",
        "CPU s",
        "Verdict",
    ]
    rows = []
    for (name, target), own in results[main].items():
        row = [
            name,
            f"`{target}`",
            f"{scenarios[name].truths[target]:.4g}",
            own.data_sets,
            f"{own.coverage:.1%}",
        ]
        row += [_signed(own.bias), own.warned, own.failed, f"{own.seconds:.2f}", own.verdict]
        for other in (results[method].get((name, target)) for method in others):
            cell = f"{other.coverage:.1%}, {_signed(other.bias)}" if other else ""
            row.append(
                f"{cell} (of {other.data_sets})" if other and other.data_sets != own.data_sets else cell
            )
        rows.append(row)
    return f"Results of {main}; bias is in SDs of the estimates.\n\n{_markdown(header + others, rows)}"


def _by_method(results, records):
    rows = []
    for method, targets in results.items():
        verdicts = Counter(each.verdict for each in targets.values())
        own = [record for record in records if record["method"] == method]
        failed, minutes = (
            sum(bool(record["error"]) for record in own),
            sum(record["seconds"] for record in own) / 60,
        )
        rows.append(
            [
                method,
                verdicts["pass"],
                verdicts["MISS"],
                verdicts["too few"],
                len(own),
                failed,
                f"{minutes:.1f}",
            ]
        )
    return _markdown(["Method", "Targets passed", "Missed", "Too few", "Fits", "Failed", "CPU minutes"], rows)


def _problems(records):
    """Give each scenario's first error and first warning, with the data sets to rerun."""
    lines = []
    for kind, field in [("failed", "error"), ("warned", "warnings")]:
        affected = defaultdict(list)
        for record in records:
            if record[field]:
                affected[record["scenario"]].append(record)
        for name, own in affected.items():
            message = own[0]["error"] if field == "error" else own[0]["warnings"][0]
            numbers = ", ".join(str(record["number"]) for record in own[:5]) + (
                ", ..." if len(own) > 5 else ""
            )
            lines.append(f"- {name} {kind} on data sets {numbers}. {' '.join(message.split())[:300]}")
    return "\n".join(lines)


def report(records):
    """Give the Markdown, and whether the package missed any target."""
    parts, missed = [], False
    for title, scenarios in [("Scenarios", SCENARIOS), ("Scenarios added later", LATER_SCENARIOS)]:
        own = [record for record in records if record["scenario"] in scenarios]
        if own:
            results = performances(own, scenarios)
            parts += [f"## {title}", _by_target(results, scenarios), _by_method(results, own)]
            missed |= any(each.verdict == "MISS" for each in results.get(OURS, {}).values())
    ours = [record for record in records if record["method"] == OURS]
    versions = len({record["package"] for record in ours})
    if versions > 1:
        parts.append(f"**These fits come from {versions} versions of the package's source.**")
    return "\n\n".join(filter(None, [*parts, _problems(ours)])), missed
