"""Runs a program with ONNX Runtime's sessions in the daemon, in its child processes too."""

import os
import sys

from ._patch import patch_child_processes

USAGE = """usage: python -m tensord PROGRAM.py [ARGUMENT...]
       python -m tensord -m MODULE [ARGUMENT...]"""


def main() -> None:
    words = sys.argv[1:]
    if not words or words[0] in ("-h", "--help"):
        print(USAGE, __doc__, sep="\n\n", file=sys.stdout if words else sys.stderr)
        sys.exit(0 if words else 2)
    if sys.flags.ignore_environment or sys.flags.no_site:
        sys.exit("tensord: with -E, -I or -S, call tensord.patch_onnxruntime() in the program")
    # A new interpreter gives the program its own sys.path, __main__ and order of imports.
    flags = sys.orig_argv[1 : -len(words)]
    if not flags[-1].startswith("-"):  # the module's name is a word of its own
        flags.pop()
    if (letters := flags.pop().partition("m")[0]) != "-":  # as in -Om
        flags.append(letters)
    patch_child_processes()
    os.execv(sys.executable, [sys.executable, *flags, *words])


if __name__ == "__main__":
    main()
