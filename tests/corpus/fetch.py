"""Makes a git repository of each pinned source release, and runs none of its code.

Usage: fetch.py PROJECTS_TSV FOLDER. Prints the repositories' paths.
"""

import hashlib
import html
import importlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path, PurePosixPath
from urllib.parse import urljoin, urlsplit

# No user's settings and a fixed date, so that a release has the same commit everywhere.
GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "Corpus", "EMAIL": "corpus@example.com", "DATE": "2020-01-01T00:00:00Z"}.items()
}


def download(release: str) -> bytes:
    """Uses pip's settings and session, but not `pip download`, which runs a release's setup.py."""
    command = importlib.import_module("pip._internal.commands").create_command("download")
    options, _ = command.parse_args([])
    name = re.sub(r"[-_.]+", "-", release.rpartition("-")[0]).lower()
    with command._build_session(options) as session:
        for index in [options.index_url, *options.extra_index_urls]:
            page = session.get(f"{index.rstrip('/')}/{name}/", headers={"Accept": "text/html"})
            for link in re.findall(r'href="([^"]+)"', page.text):
                url = urljoin(page.url, html.unescape(link))
                if urlsplit(url).path.endswith(f"/{release}.tar.gz"):
                    response = session.get(url, headers={"Accept-Encoding": "identity"}, stream=True)
                    response.raise_for_status()
                    return bytes(response.raw.read())
    raise ValueError("pip's index does not list this release")


def unpack(archive: bytes, tree: Path) -> None:
    """Writes regular files only, without the archive's top folder."""
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        for member in tar:
            path = PurePosixPath(member.name)
            if path.is_absolute() or any(part.lower() in ("..", ".git") for part in path.parts):
                raise ValueError(f"unsafe path {member.name!r}")
            if member.isfile() and (content := tar.extractfile(member)):
                file = tree.joinpath(*path.parts[1:])
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content.read())
                file.chmod(0o755 if member.mode & 0o100 else 0o644)


def make_repository(release: str, sha256: str, repository: Path) -> None:
    archive = download(release)
    if (found := hashlib.sha256(archive).hexdigest()) != sha256:
        raise ValueError(f"its SHA-256 is {found}, not {sha256}")
    repository.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=repository.parent) as work:
        tree = Path(work, "tree")
        unpack(archive, tree)
        for arguments in (["init", "-q", "-b", "main"], ["add", "-f", "."], ["commit", "-q", "-m", release]):
            subprocess.run(["git", *arguments], cwd=tree, env=GIT_ENV, check=True)
        tree.rename(repository)


def main(projects: str, folder: str) -> None:
    for line in Path(projects).read_text().splitlines()[1:]:
        release, sha256, _ = line.split("\t")
        repository = Path(folder, release).absolute()
        if not repository.exists():
            print(f"Fetching {release}", file=sys.stderr)
            try:
                make_repository(release, sha256, repository)
            except (OSError, ValueError) as error:
                sys.exit(f"{release}: {error}")
        print(repository)


if __name__ == "__main__":
    main(*sys.argv[1:])
