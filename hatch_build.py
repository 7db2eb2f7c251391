"""Compiles the kernels into each wheel, so that a server never waits for a compiler."""

import re
import subprocess
import sys
import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        subprocess.run([sys.executable, "-m", "tailrace.kernels.compiler"], cwd=self.root, check=True)
        build_data["artifacts"].append("tailrace/kernels/compiled/*.so")
        # The libraries do not use Python's C interface, so they suit any version of it.
        platform = re.sub(r"\W", "_", sysconfig.get_platform())
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
