"""The Debian packages, unpacked into a scratch folder."""

import re
import shutil
import struct
from pathlib import Path

import pytest
from support import BUILD, PROGRAMS, ROOT, run


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    return {path.name.split("_")[0]: path for path in folder.glob("*.deb")}


@pytest.fixture
def root(packages, tmp_path):
    for package in packages.values():
        run("dpkg-deb", "--extract", package, "root")
    return tmp_path / "root"


def picture_size(path):
    return struct.unpack(">II", Path(path).read_bytes()[16:24])


def test_the_unpacked_programs_do_the_main_job(root, start_daemon):
    daemon = start_daemon(program=root / "usr/bin/tensord")
    shutil.copy(ROOT / "docs/images/cat.png", "cat.png")
    for call in (
        "pad x=cat.png pads=8 mode=replicate then upsample_nearest -o big.png",
        "max_pool x=big.png kernel=2 then pad pads=-8 -o again.npy",
        "pad x=cat.png pads=0 -o cat.npy",
    ):
        run(root / "usr/bin/tensorctl", "--connect", daemon.address, *call.split())
    assert picture_size("big.png") == tuple(2 * (side + 16) for side in picture_size("cat.png"))
    assert Path("again.npy").read_bytes() == Path("cat.npy").read_bytes()


def test_every_library_that_a_package_loads_is_a_dependency(packages, root):
    binaries = {
        "tensord": ["bin/tensord"],
        "tensord-tools": ["bin/tensorctl", "bin/tensord-bench"],
        "libtensord0": ["lib/libtensord.so.0"],
    }
    assert set(packages) == {*binaries, "libtensord-dev"}
    for name, paths in binaries.items():
        depends = re.findall(r"\blib[^ ,\n]+", run("dpkg-deb", "-f", packages[name], "Depends"))
        provided = run("dpkg-query", "--listfiles", *depends)
        dynamic = run("readelf", "-d", *(root / "usr" / path for path in paths))
        needed = re.findall(r"Shared library: \[(.*)\]", dynamic)
        assert needed and [each for each in needed if f"/{each}\n" not in provided] == []
        assert "RUNPATH" not in dynamic
    assert "libtensord0 (= " in run("dpkg-deb", "-f", packages["libtensord-dev"], "Depends")


def test_everything_is_where_debian_looks_for_it(root):
    for program in PROGRAMS:
        assert (root / f"usr/share/man/man1/{program}.1.gz").exists()
        assert (root / f"usr/share/bash-completion/completions/{program}").exists()
    assert (
        "ExecStart=/usr/bin/tensord "
        in (root / "usr/lib/systemd/system/tensord.service").read_text()
    )
    env = {"PKG_CONFIG_LIBDIR": root / "usr/lib/pkgconfig"}
    headers = run("pkg-config", "--variable=includedir", "tensord", env=env).strip()
    assert Path(headers, "tensord.h").exists()


def test_the_scripts_make_the_user_and_enable_the_service(packages, root):
    run("dpkg-deb", "--control", packages["tensord"], "scripts")
    (root / "etc").mkdir()
    (root / "lib").symlink_to("usr/lib")
    env = {"DPKG_ROOT": root, "DPKG_MAINTSCRIPT_PACKAGE": "tensord"}
    link = root / "etc/systemd/system/sockets.target.wants/tensord.socket"

    run("fakeroot", "scripts/postinst", "configure", env=env)
    assert (root / "etc/passwd").read_text().startswith("tensord:")
    assert link.is_symlink()
    run("scripts/prerm", "remove", env=env)
    run("scripts/postrm", "purge", env=env)
    assert not link.is_symlink()
