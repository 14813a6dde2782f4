"""The wheel, installed away from the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from build import check_dependency

ROOT = Path(__file__).parents[1]
SOURCE = "api", "apps", "checkpoints", "graphs", "nodes", "state"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_the_wheel_is_whole_and_runs_the_demo_beside_a_users_own_modules(tmp_path):
    copy, site, home = tmp_path / "copy", tmp_path / "site", tmp_path / "home"
    for folder in SOURCE:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(ROOT / name, copy)
    source = files_in(copy / "api") | {name / path for name in map(Path, SOURCE[1:]) for path in files_in(copy / name)}

    offline = [] if any(check_dependency("setuptools>=77")) else ["--no-isolation"]
    run(sys.executable, "-m", "build", "--wheel", *offline, "--outdir", tmp_path / "dist", copy)
    (wheel,) = (tmp_path / "dist").iterdir()
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", site, wheel)
    shutil.rmtree(copy)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "teamgraph"}
    assert files_in(site / "teamgraph") == source

    home.mkdir()
    for name in SOURCE:
        (home / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")
    there = {"cwd": home, "env": os.environ | {"PYTHONPATH": os.pathsep.join([str(home), str(site)])}}
    where = run(sys.executable, "-c", "import teamgraph.state as state; print(state.__file__)", **there)
    assert Path(where.strip()).is_relative_to(site)
    assert "Refunded $249.00 on order 321." in run(site / "bin" / "teamgraph", "demo", **there)
    assert files_in(home) == {Path(f"{name}.py") for name in SOURCE}
