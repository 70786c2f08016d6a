"""Fit the data sets that the results file still lacks, and report on all that it holds."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from tqdm import tqdm

from tests.long.calibration import report, trial
from tests.long.calibration.kinds import KINDS


def read(path):
    """Give the records; a line that an interruption cut short is left out."""
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.long.calibration", description=__doc__)
    parser.add_argument("kinds", nargs="*", choices=list(KINDS), help="default: all")
    parser.add_argument("--sets", type=int, default=400, help="data sets of each kind; 0 only reports")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(tempfile.gettempdir()) / "mnarformula-calibration.jsonl",
        help="where fits are recorded, with the plot beside it; delete it to start afresh",
    )
    options = parser.parse_args(arguments)
    kinds, path, records = options.kinds or list(KINDS), options.results, read(options.results)
    done = {(record["kind"], record["number"]) for record in records}
    wanted = [
        (kind, number) for kind in kinds for number in range(options.sets) if (kind, number) not in done
    ]
    if wanted:
        with path.open("a") as file:
            file.truncate(path.read_bytes().rfind(b"\n") + 1)
            for kind, number in tqdm(wanted, disable=None):
                records.append(trial.run(kind, number))
                print(json.dumps(records[-1]), file=file, flush=True)

    records = [record for record in records if record["kind"] in kinds]
    if not any(record["parameters"] for record in records):
        parser.error(f"{path} holds no finished fit.")
    for record in records:
        for message in filter(None, [record["error"], *record["warnings"]]):
            print(f"{record['kind']} {record['number']}: {message}")
    table = report.by_kind(records)
    print(report.by_parameter(report.long_frame(records)).round(3).to_string(), end="\n\n")
    print(table.round(4).to_string())
    report.plot(records).savefig(path.with_suffix(".png"), dpi=110)
    print(f"{'No test' if report.passes(table) else 'A test'} rejects. Plot: {path.with_suffix('.png')}")
    return 0 if report.passes(table) else 1


if __name__ == "__main__":
    sys.exit(main())
