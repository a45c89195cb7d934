"""The installed manual pages and the completion, held against the programs and the header."""

import re
import shlex
from pathlib import Path

import pytest
from support import PROGRAMS, ROOT, run


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_manual_has_every_flag(prefix, program):
    page = prefix / f"share/man/man1/{program}.1"
    run("mandoc", "-Tlint", "-Wwarning", page)
    text = re.sub(".\b", "", run("mandoc", "-Tascii", "-Owidth=999", page))
    flags = set(re.findall(r"--[a-z-]+", run(prefix / "bin" / program, "--help")))
    assert len(flags) > 5
    assert flags - set(re.findall(r"--[a-z-]+", text)) == set()


def test_the_librarys_manual_is_true_to_the_header(prefix):
    page = (prefix / "share/man/man3/libtensord.3").read_text()
    example = page.split(".Bd -literal")[1].split(".Ed")[0].replace("\\e", "\\")
    functions = re.findall(r"^\.Ft (.*)\n\.Fn (\w+) (.*)", page, re.MULTILINE)
    source = [
        *(f"#include <{name}.h>" for name in ("stdio", "stdlib", "tensord")),
        *(f"{gives} {name}({', '.join(shlex.split(takes))});" for gives, name, takes in functions),
        f"int main(void) {{{example}}}",
    ]
    run(
        "cc", "-Werror", "-fsyntax-only", f"-I{prefix}/include", "-xc", "-", input="\n".join(source)
    )


COMPLETE = r"""
source /usr/share/bash-completion/bash_completion
source "$1"
COMP_LINE=$2 COMP_POINT=${#2}
read -ra COMP_WORDS <<<"$2"
[[ $2 == *' ' ]] && COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
_tensord "${COMP_WORDS[0]}"
echo "${COMPREPLY[@]}"
"""


def test_bash_completes_flags_operators_arguments_and_values(prefix, start_daemon):
    daemon = start_daemon()
    env = {"PATH": f"{prefix}/bin:/usr/bin:/bin"}
    ctl = f"tensorctl --connect {daemon.address}"
    for name in ("public/weights", "public/$(touch${IFS}expanded)"):
        run(*ctl.split(), "put", f"name={name}", "tensor=1", env=env)
    run(*ctl.split(), "load", "name=layer", f"model={ROOT}/tests/tools/samples/layer.onnx", env=env)
    Path("cat.onnx").touch()
    Path("cat.png").touch()
    Path("cat.txt").touch()
    for line, wanted in {
        "tensord --max-me": "--max-memory --max-message",
        "tensord --token-file cat.t": "cat.txt",
        "tensord --models cat": "cat.onnx",
        "tensord --max-b": "--max-batch",
        "tensord --log-level d": "debug",
        "tensord-bench --transport s": "shared stream",
        "tensord-bench --rate ": "",
        "tensorctl --ti": "--time --timeout",
        "tensorctl -o cat.p": "cat.png",
        "tensorctl st": "stats stop",
        f"{ctl} --time max_pool_b": "max_pool_backward",
        f"{ctl} relu x=cat.png then pad m": "mode=",
        f"{ctl} pad mode=re": "reflect replicate",
        f"{ctl} pad x=ca": "cat.png",
        f"{ctl} pad x=@": "@public/weights",
        f"{ctl} cast dtype=u": "uint16 uint8",
        f"{ctl} load model=ca": "cat.onnx",
        f"{ctl} unload name=l": "layer",
        f"{ctl} infer model=layer x": "x=",
        f"{ctl} infer model=layer outputs=r": "rows",
    }.items():
        script = prefix / "share/bash-completion/completions" / line.split()[0]
        offered = run("bash", "-c", f"{{ {COMPLETE} }} 2>/dev/null", "-", script, line, env=env)
        assert sorted(offered.split()) == wanted.split(), line
    assert not Path("expanded").exists()
