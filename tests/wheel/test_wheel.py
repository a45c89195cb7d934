"""`pip install` of the wheel from `./dev wheel`, and of a git URL, each outside the checkout."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

FIRST_RUN = """
import numpy, tensord
session = tensord.InferenceSession("means.onnx")
print(session.run(None, {"pixels": numpy.full((1, 3, 8, 8), 2, "f4")})[0])
"""


def run(*command, status=0, **options):
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def pip_install(target, *words, **options):
    return run(sys.executable, "-m", "pip", "install", f"--target={target}", *words, **options)


@pytest.fixture
def wheel():
    (path,) = ROOT.glob("build/wheel/tensord-*manylinux_2_17*.whl")
    return path


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """A repository of the files as they are now."""
    folder = tmp_path_factory.mktemp("origin")
    git = [
        "git",
        f"--git-dir={folder}/.git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    run("git", "init", folder)
    run(*git, f"--work-tree={ROOT}", "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--message=Everything", cwd=folder)
    return f"git+{folder.as_uri()}"


def test_it_is_small_and_has_a_licence_for_each_library(wheel):
    assert wheel.stat().st_size < 15e6
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/")]
        (listing,) = (archive.read(name).decode() for name in names if name.endswith("/BUNDLED"))
    packages = dict(line.split()[:2] for line in listing.splitlines()[2:])
    assert packages.keys() == {f"{Path(name).name}:" for name in names if ".libs/" in name}
    assert all(
        any(f"/licenses/{package}/" in name for name in names) for package in packages.values()
    )


@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap and chroot need root")
def test_it_runs_a_model_in_a_system_that_has_only_python(wheel):
    system = ROOT / "build/bare-system"
    if not (system / "done").exists():
        shutil.rmtree(system, ignore_errors=True)
        run("debootstrap", "--variant=minbase", "--include=python3", "bookworm", system)
        (system / "done").touch()
    assert not [*system.glob("usr/lib/*/libuv*"), *system.glob("usr/lib/*/libgomp*")]
    shutil.rmtree(site := system / "site", ignore_errors=True)
    pip_install(site, "--python-version=3.11", "--only-binary=:all:", wheel)
    shutil.copy(ROOT / "tests/tools/samples/means.onnx", system)
    script = (
        'python3 -c "$0"; for words in models stop; do python3 /site/bin/tensorctl $words; done'
    )
    isolated = ["unshare", "--pid", "--fork", "--kill-child", f"--root={system}", "--mount-proc"]
    environment = {"PATH": os.defpath, "PYTHONPATH": "/site"}
    shown = run(*isolated, "sh", "-ec", script, FIRST_RUN, env=environment)
    assert shown.startswith("[[2. 2. 2.]]\n") and "source   /means.onnx" in shown


def test_pip_builds_the_same_from_git(git_url):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        quickly = "--config-settings=cmake.args=-DTENSORD_ISAS=baseline;-DCMAKE_C_FLAGS_RELEASE=-O0"
        pip_install(site := Path(folder, "site"), quickly, git_url)
        shutil.copy(ROOT / "tests/tools/samples/means.onnx", folder)
        environment = {"PYTHONPATH": str(site), "XDG_RUNTIME_DIR": folder, "TENSORD_IDLE_EXIT": "5"}
        options = {"env": environment | {"PATH": str(site / "bin")}, "cwd": folder}
        assert run(sys.executable, "-S", "-c", FIRST_RUN, **options) == "[[2. 2. 2.]]\n"
        run("tensorctl", "stop", **options)


def test_pip_names_the_packages_that_the_system_lacks(git_url, tmp_path):
    nothing = os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)}
    assert "libuv1-dev libmsgpack-dev" in pip_install(tmp_path, git_url, status=1, env=nothing)
