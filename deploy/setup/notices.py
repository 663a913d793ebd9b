"""Prints the licence texts of the crates that are built into `muster`."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


tree = cargo("tree", "--package=muster", "--edges=normal", "--prefix=none")
used = {tuple(line.split()[:2]) for line in tree.splitlines()}
crates_by_text: dict[str, list[str]] = defaultdict(list)
for crate in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
    if crate["source"] and (crate["name"], f"v{crate['version']}") in used:
        files = sorted(Path(crate["manifest_path"]).parent.iterdir())
        notices = [it for it in files if it.is_file() and it.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
        for text in [file.read_text(errors="replace") for file in notices] or [f"Under {crate['license']}."]:
            crates_by_text[text].append(f"{crate['name']} {crate['version']}")
for text, crates in crates_by_text.items():
    print("=" * 80, ", ".join(crates), "", text, sep="\n")
