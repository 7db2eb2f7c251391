"""A Ray cluster on loopback, whose nodes can be killed and paused. It starts only under the guard."""

import contextlib
import os

import psutil

from tests.cluster.guard import check_guarded


class RayCluster:
    """It begins with its head, through which the server joins. Each node has one CPU."""

    def __init__(self):
        check_guarded()
        from ray.cluster_utils import Cluster

        # Ray gives its workers a low priority, at which the tests that run beside this one would starve them.
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
        self._cluster, self._nodes = Cluster(), {}
        self.add("head")
        self.address = self._cluster.address

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._nodes):
            self.kill(name)

    def add(self, name, **environment):
        sizes = {"num_cpus": 1, "object_store_memory": 100 << 20}
        self._nodes[name] = self._cluster.add_node(
            node_name=name, include_dashboard=False, include_log_monitor=False, env_vars=environment, **sizes
        )

    def kill(self, name):
        self._signal(name, psutil.Process.kill)
        del self._nodes[name]

    def pause(self, name):
        self._signal(name, psutil.Process.suspend)

    def resume(self, name):
        self._signal(name, psutil.Process.resume)

    def _signal(self, name, send):
        """To all of a node's processes, its workers included."""
        processes = []
        for started in (each for own in self._nodes[name].all_processes.values() for each in own):
            with contextlib.suppress(psutil.NoSuchProcess):
                processes += [top := psutil.Process(started.process.pid), *top.children(recursive=True)]
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                send(process)
