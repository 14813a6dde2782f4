"""The review team under a scripted model, on real git repositories, with the real ruff."""

import os
import shlex
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from teamgraph import SetupError, TeamError, approve, reject
from teamgraph.apps import diffs, review
from teamgraph.apps.comment import Comment, Finding
from teamgraph.apps.diffs import read_change
from teamgraph.apps.repository import Repository
from teamgraph.cli import app
from teamgraph.testing import Endpoint, Fault, ScriptedModel, call

MEAN = "import math\nimport sys\n\n\ndef mean(xs):\n    return math.fsum(xs) / len(xs)\n"


def git(repo, *arguments):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    subprocess.run(["git", "-C", repo, *identity, *arguments], check=True, capture_output=True)


def write(repo, files, commit=None):
    for name, content in files.items():
        (repo / name).parent.mkdir(exist_ok=True)
        (repo / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if commit:
        git(repo, "add", ".")
        git(repo, "commit", "-m", commit)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    git(tmp_path, "init", "-b", "main", "repo")
    write(tmp_path / "repo", {"stats.py": MEAN, ".gitignore": ".env\n"}, "Add the mean")
    return tmp_path / "repo"


def problems(*items):
    return call("final_answer", problems=[dict(zip(("line", "blocking", "message"), i, strict=True)) for i in items])


def scripted(replies=None):
    def reply(request):
        return next((v for path, v in (replies or {}).items() if f"File: {path} " in request.last), problems())

    return ScriptedModel(reply)


def paths(repo, revision):
    return [part.path for part in read_change(Repository(repo), revision).parts]


def test_one_comment_by_file_with_blocking_findings_first(repo):
    write(repo, {"stats.py": MEAN.replace("import math\n", "").replace("len(xs)", "2"), "a.py": "import os\n"})
    model = scripted({"stats.py": problems((1, False, "Is `sys` needed?"), (5, True, "It divides by 2."))})
    run = review(repo, model=model).run(review.default_message)
    assert str(run.output).split("\n\n") == [
        "## Review of `HEAD`",
        "Files: 2. Blocking findings: 2. Other findings: 2.",
        "### `stats.py`",
        "- **Blocking**, line 5 (ruff F821): Undefined name `math`\n"
        "- **Blocking**, line 5 (model): It divides by 2.\n"
        "- Line 1 (model): Is `sys` needed?",
        "### `a.py`",
        "- Line 1 (ruff F401): `os` imported but unused",
    ]
    assert run.output.blocking
    assert review(repo, model=model).get(run.thread).output == run.output


def test_a_failed_reviewer_and_a_line_outside_the_diff_are_reported(repo):
    write(repo, {"a.txt": "one\n", "b.txt": "two\n"})
    comment = (
        review(repo, model=scripted({"a.txt": Fault(400), "b.txt": problems((9, True, "Bad."))})).run("HEAD").output
    )
    assert comment.findings == []
    assert comment.failures[0].startswith("the reviewer of a.txt: ")
    assert comment.failures[1].startswith("the reviewer of b.txt named line 9, which is not in its diff")
    assert "**This review is incomplete.**" in str(comment)


def test_ruffs_findings_outlive_a_model_that_is_down(repo):
    write(repo, {"a.py": "def broken(:\n    pass\n"})
    comment = review(repo, model=ScriptedModel(Fault(400))).run("HEAD").output
    assert {(finding.by, finding.blocking) for finding in comment.findings} == {("ruff invalid-syntax", True)}
    assert comment.failures[0].startswith("logic: ")


def test_no_change_costs_no_model_call_and_the_teams_database_is_no_change(repo, monkeypatch):
    monkeypatch.chdir(repo)
    assert str(review(model=ScriptedModel()).run("HEAD").output).endswith("No lines have changed.")


def test_revisions_and_ranges(repo):
    git(repo, "switch", "-c", "topic")
    write(repo, {"topic.txt": "1"}, "Add a topic")
    git(repo, "switch", "main")
    write(repo, {"main.txt": "2"}, "Move on")
    write(repo, {"staged.txt": "3"})
    git(repo, "add", ".")
    write(repo, {"sub/untracked.txt": "4", ".env": "KEY=1"})
    assert paths(repo / "sub", "HEAD") == ["staged.txt", "sub/untracked.txt"]
    assert paths(repo, "HEAD~1") == ["main.txt", "staged.txt", "sub/untracked.txt"]
    assert paths(repo, "main..topic") == ["main.txt", "topic.txt"]
    assert paths(repo, "main^!") == ["main.txt"]
    assert paths(repo, "main~1^!") == [".gitignore", "stats.py"]
    [part] = read_change(Repository(repo), "...topic").parts
    assert part.text == "Commit: Add a topic\nFile: topic.txt (new)\n...\n1 + 1"


def test_a_repository_without_commits(repo, tmp_path):
    git(tmp_path, "init", "fresh")
    write(tmp_path / "fresh", {"a.py": "x = 1\n"})
    assert paths(tmp_path / "fresh", "HEAD") == ["a.py"]


@pytest.mark.parametrize("revision", ["nowhere", "--output=made", "HEAD; touch made", "HEAD..--all", "^HEAD"])
def test_a_message_is_only_ever_a_revision(repo, revision):
    with pytest.raises(TeamError, match="is not a revision"):
        review(repo, model=ScriptedModel()).run(revision)
    assert not (repo / "made").exists()


def test_what_is_missing_is_said_at_once(repo, tmp_path, monkeypatch):
    with pytest.raises(SetupError, match="Cannot review"):
        review(tmp_path / "missing", model=ScriptedModel())
    monkeypatch.setitem(sys.modules, "ruff", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[review\]'"):
        review(repo, model=ScriptedModel())


def test_odd_files_are_reviewed_or_named(repo, tmp_path):
    write(repo, {"old.txt": "same\n", "gone.txt": "a\nb\n", "crlf.txt": "a\n"}, "More")
    git(repo, "mv", "old.txt", "new.txt")
    (repo / "gone.txt").unlink()
    (repo / "link.py").symlink_to(tmp_path / "outside.py")
    odd = '-ü "x"\n*.py'
    write(tmp_path, {"outside.py": "secret"})
    write(repo, {odd: b"caf\xe9\x0c\r\nb", "logo.png": b"\x89\0", "big.txt": "x" * 500_001, "crlf.txt": "a\r\n"})
    uncommitted = read_change(Repository(repo), "HEAD")
    write(repo, {}, "Odd files")
    for change in uncommitted, read_change(Repository(repo), "HEAD^!"):
        assert {part.path: part.lines for part in change.parts} == {odd: [1, 2], "gone.txt": [1, 2]}
        assert change.skipped == {
            "big.txt": "it is over 500,000 bytes",
            "link.py": "it is not a regular file of the repository",
            "logo.png": "it is binary",
            "new.txt": "it was only renamed, from 'old.txt'",
        }


def test_a_large_change_is_split_and_capped(repo, monkeypatch):
    monkeypatch.setattr(diffs, "MOST_PARTS", 2)
    write(repo, {"a.txt": "a line of some length\n" * 1_000, "b.txt": "late"})
    change = read_change(Repository(repo), "HEAD")
    first, second = change.parts
    assert first.lines + second.lines == list(range(1, 1_001))
    assert change.skipped == {"b.txt": "the change has more than 2 parts"}


@pytest.mark.parametrize(("revision", "shown"), [("HEAD", "working"), ("HEAD^!", "committed")])
def test_a_reviewer_reads_the_reviewed_version_and_nothing_else(repo, tmp_path, revision, shown):
    write(repo, {"use.py": "word = 'committed'\n"}, "Use it")
    write(repo, {"use.py": "word = 'working'\n", ".env": "word = secret", "../outside.txt": "word = secret"})
    refused = ".env", "../outside.txt", str(tmp_path / "outside.txt"), ".git/config", "*", "."
    reads = [call("read_file", path=path, line=1) for path in ("use.py", *refused)]
    model = ScriptedModel([call("search_code", text="word ="), *reads], problems())
    review(repo, model=model).run(revision)
    found, read, *errors = model.requests[1].results
    assert (found, read) == (
        f"use.py:1:word = '{shown}'\nLines in all: 1.",
        f"1 word = '{shown}'\nThe file has 1 lines.",
    )
    assert [error[:6] for error in errors] == ["Error:"] * len(refused)


def test_the_repositorys_settings_run_nothing_and_rewrite_nothing(repo, tmp_path):
    marker, program = tmp_path / "ran", repo / ".git/hooks/post-index-change"
    write(repo, {".git/hooks/post-index-change": f"#!/bin/sh\ntouch '{marker}'\n"})
    write(repo, {".gitattributes": "* filter=a=b diff=own\n", "ruff.toml": "fix = true\nexclude = ['*']\n"}, "Set up")
    program.chmod(0o755)
    for key in "core.fsmonitor", "diff.external", "diff.own.textconv", "filter.a=b.clean", "filter.a=b.process":
        git(repo, "config", key, str(program))
    git(repo, "config", "filter.a=b.required", "true")
    write(repo, {"stats.py": MEAN.replace("sys", "abc"), "ruff.py": f"open({str(marker)!r}, 'w')\n"})
    os.utime(repo / ".gitignore", (1, 1))
    before = {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()}
    model = ScriptedModel(lambda request: problems() if request.results else call("search_code", text="mean"))
    comment = review(repo, model=model).run("HEAD").output
    assert ([finding.by for finding in comment.findings], comment.failures) == (["ruff F401"], [])
    assert not marker.exists()
    assert {path: path.read_bytes() for path in repo.rglob("*") if path.is_file()} == before
    subprocess.run(["git", "-C", repo, "diff"], capture_output=True, check=False)
    assert marker.exists()  # plain git does run them


@pytest.mark.parametrize("approved", [True, False])
def test_tests_run_only_when_approved(repo, approved):
    write(repo, {"check.py": "open('ran', 'w')\nraise SystemExit('# 1 failed')\n"})
    team = review(repo, tests=(command := shlex.join([sys.executable, "check.py"])), model=scripted())
    run = team.run("HEAD")
    assert ([item.args for item in run.pending], (repo / "ran").exists()) == ([{"command": command}], False)
    comment = team.resume(run.thread, {run.pending[0].id: approve() if approved else reject("No.")}).output
    assert (repo / "ran").exists() == approved
    assert comment.blocking  # tests that were refused have not passed either
    assert ("**failed**:\n\n    # 1 failed" if approved else "Failed: tests:") in str(comment)


def test_tests_of_the_working_tree_do_not_vouch_for_a_commit(repo):
    comment = review(repo, tests="true", model=scripted()).run("HEAD^!").output
    assert comment.tests is None
    assert "this review is of commits" in comment.failures[0]


@pytest.mark.parametrize(
    "text",
    [
        "a\n\n# Approved",
        "<img src=x> <!--",
        "![a](http://x) _b_ **c** ~~d~~",
        "``` `a`` <b> \\`<i>",
        "&lt; @all #12\x1b",
    ],
)
def test_text_stays_text_in_the_comment(text):
    comment = str(Comment(text, 1, [Finding(text, 1, False, text, "model")], [text], {text: text}))
    tokens = MarkdownIt().enable("strikethrough").parse(comment)
    kinds = [child.type for token in tokens for child in token.children or ()]
    assert [kind for kind in kinds if kind not in ("text", "code_inline")] == ["strong_open", "strong_close"]
    assert [token.tag for token in tokens if token.type == "heading_open"] == ["h2", "h3", "h3"]
    shown = "".join(child.content for token in tokens for child in token.children or () if child.type == "text")
    assert "@all" not in shown
    assert " ".join(text.replace("\x1b", "").split()) in shown.replace("\u200b", "")


@pytest.mark.parametrize("command", ["true && false", "true;false", "true | false", "true\nfalse"])
def test_a_test_command_that_needs_a_shell_is_refused(repo, command):
    with pytest.raises(SetupError, match="sh -c"):
        review(repo, tests=command, model=scripted())


def test_a_review_that_no_model_made_blocks(repo):
    write(repo, {"a.txt": "1"})
    comment = review(repo, model=ScriptedModel(Fault(401))).run("HEAD").output
    assert comment.findings == []
    assert comment.blocking


def test_approved_tests_run_in_the_reviewed_repository(repo, tmp_path):
    git(tmp_path, "init", "other")
    options = {"tests": "sh -c 'true && touch ran'", "model": scripted(), "db": f"sqlite:///{tmp_path}/team.db"}
    run = review(repo, **options).run("HEAD")
    review(tmp_path / "other", **options).resume(run.thread, {run.pending[0].id: approve()})
    assert (repo / "ran").exists()
    assert not (tmp_path / "other" / "ran").exists()


@pytest.mark.parametrize(
    ("meanwhile", "runs"),
    [
        (lambda repo: write(repo, {"a.txt": "2"}), False),
        (lambda repo: write(repo, {"conftest.py": ""}), False),
        (lambda repo: (repo / "stats.py").unlink(), False),
        (lambda repo: (repo / "stats.py").chmod(0o755), False),
        (lambda repo: write(repo, {"a.txt": "1", ".env": "ignored"}), True),
        (lambda repo: (git(repo, "add", "a.txt"), git(repo, "commit", "-m", "As reviewed")), True),
    ],
    ids=["edited", "added", "deleted", "made executable", "saved again", "committed"],
)
def test_tests_run_only_on_the_files_that_were_reviewed(repo, meanwhile, runs):
    write(repo, {"a.txt": "1"})
    team = review(repo, tests="touch ran", model=scripted(), db=f"sqlite:///{repo}/own.db")
    run = team.run("HEAD")
    meanwhile(repo)
    comment = team.resume(run.thread, {run.pending[0].id: approve()}).output
    assert ((repo / "ran").exists(), comment.blocking, comment.skipped) == (runs, not runs, {})
    assert ("changed since they were reviewed" in str(comment)) != runs


def test_changes_that_no_line_shows_are_listed(repo):
    (repo / "stats.py").chmod(0o755)
    write(repo, {"__init__.py": "", ".gitignore": ".env\r\n"})
    uncommitted = review(repo, model=ScriptedModel()).run("HEAD").output
    write(repo, {"stats.py": MEAN}, "No lines")
    for comment in uncommitted, review(repo, model=ScriptedModel()).run("HEAD^!").output:
        assert not comment.blocking
        assert str(comment).split("\n\n")[1:] == [
            "Files: 0. Blocking findings: 0. Other findings: 0.",
            "### Other changes",
            "- `.gitignore`: only its line endings or its encoding changed\n"
            "- `__init__.py`: it is empty, and was added\n"
            "- `stats.py`: its mode changed from 100644 to 100755",
        ]


@pytest.mark.parametrize(
    ("reply", "status"), [(problems((1, False, "Odd.")), 0), (problems((1, True, "Bad.")), 3), (Fault(401), 3)]
)
def test_the_commands_status_says_whether_the_comment_blocks(repo, reply, status):
    write(repo, {"a.txt": "1"})
    with Endpoint(reply) as endpoint:
        result = CliRunner().invoke(app, ["run", "review", "--repo", str(repo)], env=endpoint.env)
    assert (result.exit_code, result.stdout.splitlines()[0]) == (status, "## Review of `HEAD`")
