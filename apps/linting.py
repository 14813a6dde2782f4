"""Finds what ruff says of a file after a change, and did not say before it."""

import json
import subprocess
from collections import Counter
from pathlib import PurePosixPath
from typing import Any

from teamgraph.apps.comment import Finding
from teamgraph.apps.diffs import Source
from teamgraph.state.errors import needing_extra

RULES = "F,B,PLE"
BLOCKING = "invalid-syntax", "F63", "F7", "F82", "PLE"
# Isolated, since a repository's settings can turn on fixes or turn off every rule. The newest syntax is accepted.
OPTIONS = "--isolated", "--no-cache", "--no-fix", "--exit-zero", "--output-format=json", "--target-version=py314"


def find_ruff() -> str:
    with needing_extra("review", "A review"):
        from ruff import find_ruff_bin  # type: ignore[import-untyped]
    return str(find_ruff_bin())


def new_findings(ruff: str, source: Source) -> list[Finding]:
    """Also on lines that the change did not touch, such as the use of an import that it removed."""
    known = Counter(_identity(item, source.before) for item in _check(ruff, source.path, source.before))
    findings = []
    for item in _check(ruff, source.path, source.after):
        known[identity := _identity(item, source.after)] -= 1
        if known[identity] < 0:
            rule, line = item["code"], min(item["location"]["row"], len(source.after))
            findings.append(Finding(source.path, line, rule.startswith(BLOCKING), item["message"], f"ruff {rule}"))
    return findings


def _identity(item: dict[str, Any], lines: list[str]) -> tuple[str, str]:
    """By the line's text, which stays the same when the line moves."""
    row = item["location"]["row"]
    return item["code"], "".join(lines[row - 1 : row]).strip()


def _check(ruff: str, path: str, lines: list[str]) -> Any:
    command = ruff, "check", *OPTIONS, f"--select={RULES}", f"--stdin-filename={PurePosixPath(path).name}"
    text = "".join(f"{line}\n" for line in lines)
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", timeout=60, check=False)
    if done.returncode:
        raise RuntimeError(f"ruff failed on {path}: {done.stderr}")
    return json.loads(done.stdout)
