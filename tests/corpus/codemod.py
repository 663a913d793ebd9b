"""Replaces the aliases in a checkout. Only the script campaign gets this file."""

import subprocess
from pathlib import Path

from aliases import replace


def main() -> None:
    for name in subprocess.check_output(["git", "ls-files", "-z", "*.py"], text=True).split("\0")[:-1]:
        # Latin-1 gives every byte back as it was, whatever the file's encoding.
        before = Path(name).read_bytes().decode("latin-1")
        if (after := replace(before)) != before:
            Path(name).write_bytes(after.encode("latin-1"))


if __name__ == "__main__":
    main()
