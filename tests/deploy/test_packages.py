"""The Debian packages, unpacked into a scratch folder."""

import json
import re
import shlex
import shutil
import struct
import sys
from pathlib import Path

import pytest
from support import (
    BUILD,
    MEANS,
    PIXELS,
    PROGRAMS,
    ROOT,
    SAMPLES,
    TOKEN,
    commit_project,
    free_port,
    run,
    settings,
)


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


def test_the_unpacked_daemon_serves_curl(root, start_daemon):
    host = f"127.0.0.1:{free_port()}"
    start_daemon(
        f"--models={SAMPLES}/means.onnx", f"--http=tcp:{host}", program=root / "usr/bin/tensord"
    )
    flags = ["-sS", "--oauth2-bearer", TOKEN, "-d", json.dumps({"inputs": [PIXELS]})]
    reply = json.loads(run("curl", *flags, f"http://{host}/v2/models/means/infer"))
    assert reply["outputs"][0]["data"] == MEANS


# It runs as systemd would run it, but from the unpacked files.
SERVICE = """{prepare}
cp {samples}/means.onnx /var/lib/tensord/models
systemd-socket-activate --listen {socket} {start} &
MAINPID=$!
until [[ -S {socket} ]]; do kill -0 $MAINPID; sleep 0.02; done
"""

FIRST_CLIENT = """import numpy as np, tensord
assert "/site/" in tensord.__file__
pixels = np.arange(3 * 64, dtype=np.float32).reshape(1, 3, 8, 8)
with tensord.connect() as client:
    print(client.infer("means", {"pixels": pixels})["means"].tolist())
"""

SECOND_CLIENT = """import time, numpy as np, tensord
with tensord.connect() as client:
    while list(client.models()) != ["layer"]:
        time.sleep(0.02)
    print(client.infer("layer", {"x": np.float32([[1, 1]]), "ids:0": np.int64([0])})["y"].tolist())
"""


def test_the_service_serves_its_folder_to_python_from_git(root, tmp_path, in_own_machine):
    url = f"git+{commit_project(tmp_path / 'origin')}#subdirectory=client/python"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target=site", url)
    shutil.rmtree("origin")

    unit = root / "usr/lib/systemd/system/tensord.service"
    [prepare], [start], [reload] = (
        settings(unit, key) for key in ("ExecStartPre", "ExecStart", "ExecReload")
    )
    [socket] = settings(unit.with_suffix(".socket"), "ListenStream")
    samples = shlex.quote(str(SAMPLES))
    script = SERVICE.format(
        prepare=prepare.removeprefix("+"), samples=samples, socket=socket, start=f"root{start}"
    )
    script += f"""export PYTHONPATH=$PWD/site
    "$1" -c "$2"
    rm /var/lib/tensord/models/means.onnx
    cp {samples}/layer.* /var/lib/tensord/models
    {reload}
    "$1" -c "$3"
    kill $MAINPID; wait $MAINPID"""
    lines = in_own_machine(script, sys.executable, FIRST_CLIENT, SECOND_CLIENT).splitlines()
    assert "[[31.5, 95.5, 159.5]]" in lines
    assert "[[4.0, 6.0]]" in lines


def test_every_library_that_a_package_loads_is_a_dependency(packages, root):
    binaries = {
        "tensord": ["bin/tensord"],
        "tensord-tools": ["bin/tensorctl", "bin/tensord-bench"],
        "libtensord0": ["lib/libtensord.so.0"],
    }
    assert set(packages) == {*binaries, "libtensord-dev"}
    for name, paths in binaries.items():
        depends = re.findall(r"\bz?lib[^ ,\n]+", run("dpkg-deb", "-f", packages[name], "Depends"))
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
    model = root / "var/lib/tensord/models/mine.onnx"
    model.touch()
    run("scripts/prerm", "remove", env=env)
    run("scripts/postrm", "purge", env=env)
    assert not link.is_symlink()
    assert model.exists()
