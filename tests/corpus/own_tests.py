"""Runs a project's own tests, in the sandbox. With --without-aliases, unittest lacks them, as in Python 3.12."""

import email
import importlib
import os
import shlex
import sys
import unittest
from pathlib import Path


def main() -> int:
    metadata = email.message_from_bytes(Path("PKG-INFO").read_bytes())
    rows = (line.split("\t") for line in Path(__file__).with_name("projects.tsv").read_text().splitlines())
    arguments = {release: arguments for release, _, arguments in rows}[f"{metadata['Name']}-{metadata['Version']}"]
    if "--without-aliases" in sys.argv:
        for alias in importlib.import_module("aliases").RENAMED.keys() & vars(unittest.TestCase).keys():
            delattr(unittest.TestCase, alias)
    sys.path[:1] = [os.getcwd(), os.path.abspath("src")]
    pytest = importlib.import_module("pytest")
    return int(pytest.main(["-q", "--tb=short", "--disable-warnings", *shlex.split(arguments)]))


if __name__ == "__main__":
    sys.exit(main())
