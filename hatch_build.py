"""Compiles the kernels into each wheel, so that a server never waits for a compiler."""

import subprocess
import sys
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run([sys.executable, "-m", "tailrace.kernels.compiler"], cwd=self.root, check=True)
        build_data["artifacts"].append("tailrace/kernels/compiled/*.so")
        build_data.update(pure_python=False, infer_tag=True)
