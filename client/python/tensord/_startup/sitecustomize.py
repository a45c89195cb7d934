"""Python runs this at its start, in a program that tensord has put this folder on PYTHONPATH for.

It patches ONNX Runtime when that is imported. Until then it imports nothing of tensord's, so a
process that never uses ONNX Runtime, or runs in an environment without tensord, is as it was.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class PatchingFinder:
    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> "ModuleSpec | None":
        if name != "onnxruntime" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and spec.loader and importlib.util.find_spec("tensord"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                importlib.import_module("tensord").patch_onnxruntime()

            vars(spec.loader)["exec_module"] = execute_and_patch
        return spec


def run_hidden_sitecustomize() -> None:
    """The environment may have a module of this name too."""
    folder, this = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.meta_path.insert(0, PatchingFinder())
run_hidden_sitecustomize()
