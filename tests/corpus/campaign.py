"""Writes a campaign of the learning benchmark, and its files, into FOLDER. FOLDER/repos.txt lists the corpus.

Usage: campaign.py FOLDER REFACTOR IMAGE RUN_TIME [SAMPLE_SIZE]. With a size, the campaign does not learn.
"""

import json
import random
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from fetch import GIT_ENV
from refactors import PATHSPECS, PROTECTED, REFACTORS, SCOPE

SEED = 1


def applies(only_if: list[str], repository: str) -> bool:
    search = subprocess.run(only_if, cwd=repository, env=GIT_ENV, check=False)
    if search.returncode != 1:
        search.check_returncode()
    return search.returncode == 0


def main(folder: str, name: str, image: str, run_time: str, size: str = "") -> None:
    refactor = REFACTORS[name]
    only_if = ["git", "grep", "-qE", refactor.pattern, "--", *PATHSPECS]
    repositories = Path(folder, "repos.txt").read_text().splitlines()
    if size:
        repositories = [repository for repository in repositories if applies(only_if, repository)]
        # Shuffled, so that a larger sample holds each smaller one.
        random.Random(SEED).shuffle(repositories)
        del repositories[int(size) :]
    files = [*refactor.checks, "sources.py", "own_tests.py", "projects.tsv"]
    for file in files:
        shutil.copy(Path(__file__).with_name(file), folder)
    campaign = {
        "name": f"corpus-{name}",
        "instruction": f"{refactor.instruction} {SCOPE}",
        # The checks find the places to change, which is half of a recipe.
        "constraints": {"must": ["Do not read, import or copy the files under /muster/files."]},
        "repos": repositories,
        "sandbox": {"image": image, "memory": "1GiB", "env": {"SCOPE": " ".join(PATHSPECS)}},
        "files": files,
        "protect": PROTECTED,
        # The tests are protected already.
        "allow": ["removing_tests"],
        "only_if": shlex.join(only_if),
        "baseline": "python3 /muster/files/own_tests.py",
        "verify": [f"python3 /muster/files/{file}" for file in [*refactor.checks, "own_tests.py"]],
        "budget": {"run_time": run_time},
    } | ({} if size else {"learn": True})
    Path(folder, "campaign.yaml").write_text(json.dumps(campaign, indent=2) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
