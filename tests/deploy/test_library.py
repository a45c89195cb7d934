"""The installed library, and the three ways to build against it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, commit_project, run

EXAMPLE = ROOT / "client/examples/first.c"


def library_folder(prefix):
    return next(prefix.rglob("libtensord.so")).parent


def check_example(program, start_daemon, **env):
    daemon = start_daemon()
    before = daemon.stat("requests")
    assert run(program, env={"TENSORD_ADDRESS": daemon.address, **env})
    assert daemon.stat("requests") > before + 1


def build_with_cmake(finding, target, *flags, env=None):
    shutil.copy(EXAMPLE, "example.c")
    Path("CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.21)
        project(example C)
        {finding}
        add_executable(example example.c)
        target_link_libraries(example PRIVATE {target})"""
    )
    run("cmake", "-G", "Ninja", "-B", "build", *flags, env=env)
    run("cmake", "--build", "build")
    return "build/example"


def test_the_library_is_versioned_and_exports_just_its_header(prefix):
    library = library_folder(prefix) / "libtensord.so"
    assert "Library soname: [libtensord.so.0]" in run("readelf", "-d", library)
    needed = re.findall(r"Shared library: \[lib([a-z]+)", run("readelf", "-d", library))
    assert set(needed) <= {"c", "msgpack", "msgpackc"}
    exported = run("nm", "-D", "--defined-only", "--format=just-symbols", library).split()
    declared = re.findall(r"TD_API [^(]*\b(td_\w+)\(", (prefix / "include/tensord.h").read_text())
    assert sorted(exported) == sorted(declared)


def test_the_static_library_claims_only_its_own_names(prefix):
    listing = run("nm", "-g", "--defined-only", library_folder(prefix) / "libtensord.a")
    names = re.findall(r"^\w+ \w (\w+)$", listing, re.MULTILINE)
    assert "td_connect" in names
    assert [name for name in names if not name.startswith("td_")] == []


@pytest.mark.parametrize("static", [[], ["--static"]])
def test_the_example_builds_with_pkg_config(prefix, start_daemon, static):
    folder = library_folder(prefix)
    env = {"PKG_CONFIG_PATH": folder / "pkgconfig"}
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", *static, "tensord", env=env))
    run("cc", "-Wall", "-Wextra", shutil.copy(EXAMPLE, "."), *flags, *static, "-o", "example")
    check_example("./example", start_daemon, LD_LIBRARY_PATH=folder)


@pytest.mark.parametrize("target", ["tensord::tensord", "tensord::static"])
def test_the_example_builds_with_find_package(prefix, start_daemon, target):
    finding = "find_package(tensord 0.1 REQUIRED)"
    check_example(build_with_cmake(finding, target, f"-DCMAKE_PREFIX_PATH={prefix}"), start_daemon)


def test_the_example_builds_with_fetch_content_and_msgpack_alone(tmp_path, start_daemon):
    url = commit_project(tmp_path / "origin")
    Path("visible").mkdir()
    for name in re.findall(r"^(msgpack(?:-c)?) ", run("pkg-config", "--list-all"), re.MULTILINE):
        shutil.copy(run("pkg-config", "--path", name).strip(), "visible")
    program = build_with_cmake(
        f"""include(FetchContent)
        FetchContent_Declare(tensord GIT_REPOSITORY {url} GIT_TAG main)
        FetchContent_MakeAvailable(tensord)""",
        "tensord::tensord",
        "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON",
        env={"PKG_CONFIG_LIBDIR": tmp_path / "visible", "PKG_CONFIG_PATH": ""},
    )
    check_example(program, start_daemon)
