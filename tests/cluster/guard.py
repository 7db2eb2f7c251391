"""Ray calls outside addresses by default. So it runs only under this guard, which has a network of its own.

The settings are those for Ray 2.61. For another version, first read its usage_lib.py and services.py again.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

RAY_VERSION = "2.61"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Even when they are disabled, it posts one report.
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Despite its name, this keeps Ray on loopback on Linux too, and stops it looking for an outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_AS_ROOT = ["--map-root-user"] if os.geteuid() else []
_NAMESPACE = ["unshare", *_AS_ROOT, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])


def is_possible():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*_NAMESPACE, "true"], env={"PATH": _PATH}, capture_output=True).returncode == 0


def run_module(module, *arguments, patience):
    """Run one of this checkout's modules where there is only loopback, and return its exit status."""
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, the head asks cloud metadata addresses which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        kept = {name: value for name, value in os.environ.items() if not _is_unwanted(name)}
        places = {"HOME": home, "TMPDIR": home, "PATH": _PATH, "PYTHONPATH": str(Path(__file__).parents[2])}
        process = subprocess.Popen(
            [*_NAMESPACE, sys.executable, "-m", module, *arguments], env=kept | places | _SETTINGS, cwd=home
        )
        try:
            return process.wait(patience)
        finally:
            if process.poll() is None:
                for each in (*psutil.Process(process.pid).children(recursive=True), process):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        each.kill()
                process.wait()


def check_guarded():
    """For what is about to start Ray."""
    assert [name for name, each in psutil.net_if_stats().items() if each.isup] == ["lo"], "it is not under the guard"
    assert _SETTINGS.items() <= os.environ.items() and (Path.home() / "ray_bootstrap_config.yaml").exists()
    import ray

    assert ray.__version__.startswith(f"{RAY_VERSION}."), f"the guard is not for Ray {ray.__version__}"


def _is_unwanted(name):
    return name.lower().endswith("_proxy") or name.startswith(("RAY_", "TAILRACE_"))
