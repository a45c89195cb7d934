"""Runs the snippets of README.md and docs/.

A page's `sh` and `python` blocks run in order as one shell script, and neighbouring `python` blocks
are one program. A block that must not run here has another tag, such as `console` or `text`.

The script starts in a scratch copy of the project's root, with the programs on its PATH. It finds a
daemon running, unless the page starts its own before it calls one. For the reader's own files,
there are a tiny `resnet50.onnx` and its input `x.npy`. The page's first `c` block is `program.c`.
"""

import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path
from shutil import copytree, ignore_patterns

import numpy as np
import pytest
from conftest import PROGRAM, ROOT
from graphs import save_classifier

BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
CHANGES_THE_MACHINE = re.compile(r"^[^#\n]*(\./dev |\b(sudo|systemctl|apt|pip|docker) )", re.M)
STARTS_A_DAEMON = re.compile(r"^tensord\b.*&", re.MULTILINE)


def script_of(text):
    blocks = [(tag, textwrap.dedent(code)) for _, tag, code in BLOCK.findall(text)]
    runnable = [(tag, code) for tag, code in blocks if tag in ("sh", "python")]
    script = ""
    for tag, group in itertools.groupby(runnable, key=lambda block: block[0]):
        code = "".join(code for _, code in group)
        script += code if tag == "sh" else f"python - <<'END_OF_PYTHON'\n{code}END_OF_PYTHON\n"
    return script


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SCRIPTS = {str(page.relative_to(ROOT)): script_of(page.read_text("utf-8")) for page in PAGES}


def run_script(script, folder, program=""):
    """Returns its status and its output, and ends whatever it left running."""
    programs = Path(PROGRAM).absolute().parent
    for name in ("client", "docs", "tests/tools/samples"):
        copytree(ROOT / name, folder / name, ignore=ignore_patterns("build", "__pycache__"))
    save_classifier(folder / "resnet50.onnx", 0)
    np.save(folder / "x.npy", np.ones((1, 3, 224, 224), np.float32))
    (folder / "build/release").mkdir(parents=True)
    for name in ("bin", "client", "include"):
        (folder / "build/release" / name).symlink_to(programs.parent / name)
    (folder / "program.c").write_text(program)
    path = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with open(folder / "output", "w+", errors="replace") as output:
        shell = subprocess.Popen(
            ["bash", "-exc", script],
            cwd=folder,
            env=os.environ
            | {"TENSORD": str(programs / "tensord"), "PATH": path, "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            status = shell.wait(120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
        output.seek(0)
        return status, output.read()


@pytest.mark.parametrize("page", [page for page, script in SCRIPTS.items() if script])
def test_the_snippets_run(page, start_daemon, tmp_path_factory, monkeypatch):
    script, folder = SCRIPTS[page], tmp_path_factory.mktemp("page")
    assert not CHANGES_THE_MACHINE.search(script), "tag that block `console`"
    own, call = STARTS_A_DAEMON.search(script), re.search(r"tensorctl |python -", script)
    starts_first = own and not (call and call.start() < own.start())
    address = f"unix:{folder}/socket" if starts_first else start_daemon().unix
    monkeypatch.setenv("TENSORD_ADDRESS", address)
    c_blocks = [code for _, tag, code in BLOCK.findall((ROOT / page).read_text()) if tag == "c"]
    status, output = run_script(script, folder, *c_blocks[:1])
    assert status == 0, output[-4000:]


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("```python\nx = 3\n```\n```text\nno code\n```\n```python\nexit(x)\n```\n", 3),
        ("- A list:\n  ```sh\n  false\n  true\n  ```\n", 1),
        ("```console\nfalse\n```\n", 0),
    ],
)
def test_only_a_broken_snippet_fails(text, status, tmp_path):
    assert run_script(script_of(text), tmp_path)[0] == status


def test_the_header_that_the_manual_links_to_compiles_alone():
    subprocess.run(["cc", "-fsyntax-only", ROOT / "client/lib/tensord.h"], check=True)
