"""Reads a git repository, without running any program that its settings name and without writing to it."""

import hashlib
import os
import shutil
import stat
import subprocess
from pathlib import Path
from typing import NamedTuple

from teamgraph import SetupError

MOST_FILE_BYTES = 500_000
SETTINGS = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "diff.autoRefreshIndex": "false"}
# No protocol is allowed, since a partial clone fetches what it lacks with a command from its settings.
ENVIRONMENT = {"GIT_ALLOW_PROTOCOL": "", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1"}
# A hook that starts a review exports these for its own repository.
INHERITED = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_CONFIG_PARAMETERS"


class Changed(NamedTuple):
    """A file's path before and after, or None where it does not exist."""

    source: str | None
    target: str | None
    modes: tuple[str, str] | None = None
    """Before and after, if they differ."""


class Repository:
    """Wherever a `commit` is None, the working tree is meant."""

    def __init__(self, path: Path | str) -> None:
        if not shutil.which("git"):
            raise SetupError("A review needs git, which is not on the PATH.")
        self.path, self._settings = Path(path).expanduser().resolve(), SETTINGS
        self.database: Path | None = None
        """The reviewing team's own, which is no part of any change."""
        try:
            self.path = Path(self.git("rev-parse", "--show-toplevel").removesuffix("\n"))
        except ValueError as error:
            raise SetupError(f"Cannot review {self.path}: {error}") from None

    def git(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self._run(*arguments, ok=ok))

    def ends(self, revision: str) -> tuple[str, str | None]:
        """The two sides that `git diff <revision>` compares."""
        empty = self.git("hash-object", "-t", "tree", "--stdin").strip()
        if revision.endswith("^!"):
            commit = self._commit(revision.removesuffix("^!"))
            return self._commit(f"{commit}^", default=empty), commit
        old, dots, new = revision.partition("..." if "..." in revision else "..")
        if not dots:
            return self._commit(old, default=empty if old == "HEAD" else None), None  # there may be no commit yet
        old, new = self._commit(old or "HEAD"), self._commit(new or "HEAD")
        return self.git("merge-base", old, new).strip() if dots == "..." else old, new

    def changed(self, old: str, new: str | None) -> list[Changed]:
        filters = self.git("config", "-z", "--name-only", "--get-regexp", r"^filter\.", ok=(0, 1))
        self._settings = SETTINGS | dict.fromkeys(filters.split("\0")[:-1], "")
        options = "--raw", "-z", "--find-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty"
        fields = iter(self.git("diff", *options, old, *([new] if new else []), "--").split("\0")[:-1])
        files = []
        for summary in fields:
            was, now, _, _, status = summary.removeprefix(":").split()
            path = next(fields)
            after = next(fields) if status.startswith("R") else None if status == "D" else path
            modes = (was, now) if was != now and status[0] in "MR" else None
            files.append(Changed(None if status == "A" else path, after, modes))
        if new is None:
            files += [Changed(None, path) for path in self._listed("--others")]
        return sorted(files, key=lambda file: file.target or file.source or "")

    def fingerprint(self) -> str:
        """Of every file that git does not ignore. Staging and committing leave it as it is."""
        digest = hashlib.sha256()
        for path in sorted(set(self._listed("--cached", "--others"))):
            if os.path.lexists(file := self.path / path):
                digest.update(repr((path, _identity(file))).encode())
        return digest.hexdigest()

    def read(self, path: str, commit: str | None) -> bytes:
        """Only a regular file that git lists: never an ignored file, or what a link points to."""
        if commit:
            listed = self.git("ls-tree", "-z", "--long", commit, "--", path).partition("\t")
            if listed[2] != f"{path}\0" or not listed[0].startswith("100"):
                raise ValueError("it is not a regular file of the repository")
            _, _, blob, size = listed[0].split()
            _check_size(int(size) if size.isdigit() else 0)  # a partial clone may lack the blob; cat-file says so
            return self._run("cat-file", "blob", blob)
        file = self.path / path
        listed_here = path in self._listed("--cached", "--others", "--", path)
        if not (listed_here and file.is_file() and file.resolve() == file):
            raise ValueError("it is not a regular file of the repository")
        _check_size(file.stat().st_size)
        return file.read_bytes()

    def grep(self, text: str, commit: str | None) -> list[str]:
        options = "--no-color", "--no-textconv", "--no-recurse-submodules", "-I", "-n", "--fixed-strings"
        found = self._run("grep", *options, "-e", text, commit or "--untracked", "--", ok=(0, 1))
        return [hit.removeprefix(f"{commit}:") for hit in found.decode(errors="replace").split("\n")[:-1]]

    def subjects(self, old: str, new: str | None) -> list[str]:
        log = self._run("rev-list", "-10", "--format=%s", new or "HEAD", f"^{old}", "--", ok=(0, 128))
        return log.decode(errors="replace").split("\n")[1::2]

    def _listed(self, *arguments: str) -> list[str]:
        listed = self.git("ls-files", "-z", "--exclude-standard", "--exclude=teamgraph.db*", *arguments)
        own = {f"{self.database}{ending}" for ending in ("", "-wal", "-shm", "-journal")}
        return [path for path in listed.split("\0")[:-1] if f"{self.path}/{path}" not in own]

    def _commit(self, name: str, default: str | None = None) -> str:
        found = self.git("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}", ok=(0, 1, 128))
        if not (commit := found.strip() if found.strip().isalnum() else default):
            raise ValueError(f"{name!r} is not a revision of {self.path}. Try HEAD, main...HEAD or HEAD^!.")
        return commit

    def _run(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> bytes:
        env = {name: value for name, value in os.environ.items() if name not in INHERITED} | ENVIRONMENT
        env["GIT_CONFIG_COUNT"] = str(len(self._settings))
        for number, (key, value) in enumerate(self._settings.items()):  # not -c, which splits a key that has a "="
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        command = "git", "-C", str(self.path), *arguments
        done = subprocess.run(command, input=b"", capture_output=True, env=env, timeout=120, check=False)
        if done.returncode not in ok:
            raise ValueError(f"git {arguments[0]}: {done.stderr.decode(errors='replace').strip() or 'no result'}")
        return done.stdout


def _identity(file: Path) -> tuple[int, object]:
    """What is too large to review goes by its size and its time. A submodule goes by its name alone."""
    status = file.lstat()
    if stat.S_ISREG(status.st_mode) and status.st_size <= MOST_FILE_BYTES and os.access(file, os.R_OK):
        return status.st_mode, hashlib.sha256(file.read_bytes()).digest()
    return status.st_mode, None if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)


def _check_size(size: int) -> None:
    if size > MOST_FILE_BYTES:
        raise ValueError(f"it is over {MOST_FILE_BYTES:,} bytes")
