"""Checks a results folder without Muster, and prints its figures. Exits 1 if a successful task's patch is wrong.

Usage: report.py RESULTS_FOLDER
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from aliases import PATTERN
from fetch import GIT_ENV


def fault(repository: str, patch: Path) -> str | None:
    with tempfile.TemporaryDirectory() as clone:
        subprocess.run(["git", "clone", "-q", repository, clone], env=GIT_ENV, check=True)
        applied = subprocess.run(["git", "apply", patch], cwd=clone, env=GIT_ENV, capture_output=True, check=False)
        if applied.returncode:
            return f"does not apply: {applied.stderr.decode(errors='replace').strip()}"
        for file in Path(clone).rglob("*.py"):
            if re.search(PATTERN.encode(), file.read_bytes()):
                return f"leaves an alias in {file.relative_to(clone)}"
    return None


def main(results: Path) -> int:
    runs = {file.parent: json.loads(file.read_text()) for file in sorted(results.glob("runs/*/metadata.json"))}
    good = wrong = 0
    for folder, run in runs.items():
        name, patch, succeeded = Path(run["repo"]).name, folder / "change.patch", run["status"] == "success"
        if not succeeded and run["reason"] != "not_applicable":
            print(f"{name}: {run['status']} ({run['reason']})")
        if succeeded or (patch.exists() and patch.stat().st_size):
            if problem := fault(run["repo"], patch):
                print(f"{name}: the patch {problem}")
                wrong += succeeded
            else:
                good += 1
    statuses = Counter(run["status"] for run in runs.values())
    tokens = {kind: sum(run["tokens"][kind] for run in runs.values()) for kind in ("total", "input", "output")}
    print("Tasks:", ", ".join(f"{count} {status}" for status, count in statuses.most_common()))
    print(f"Patches that apply to a fresh clone and leave no alias: {good}")
    print(f"Steps: {sum(run['steps'] for run in runs.values())}")
    print("Tokens:", ", ".join(f"{count:,} {kind}" for kind, count in tokens.items()))
    return int(wrong > 0 or not runs)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
