"""A workload under which a server is killed again and again, and the same writes to a server that is left alone."""

import contextlib
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg

from tests.crashes.clients import CHUNK_ROWS, Sender
from tests.crashes.workloads import SMALL_STATE
from tests.harness import Server, text_rows, wait_until

VICTIMS = ["all", "all", "all", "runtime", "runtime", "ingress", "server"]
MOMENTS = ["any time", "commit", "snapshot"]
IN_RECOVERY = "all, in recovery"
ROWS_PER_KILL = 600
# Enough for each query to have a result.
LEAST_ROWS = 6000
LONGEST_WATCH = 1.0


def final_tables(server, names, streams):
    """Close the last windows, and return the tables."""
    with server.connect() as sql:
        for stream in streams:
            sql.execute(f"ADVANCE STREAM {stream} BY '5 s'")
        # A stored folder has the tables of the release that wrote it.
        present = {name for (name,) in sql.execute("SELECT relname FROM pg_class")}
        selects = {name: f"TABLE {name}" for name in names if name in present}
        selects["tcq_errors"] = "SELECT * FROM tcq_errors"
        # How often a tick is revised depends on the batches, and a derived stream counts its rows each time.
        accepted = "CASE WHEN name <> 'takings' THEN accepted END"
        selects["tcq_streams"] = f"SELECT name, clock, {accepted}, rejected, late, waiting FROM tcq_streams"
        return {name: Counter(text_rows(sql.execute(select))) for name, select in selects.items()}


def await_moment(server, moment, rng):
    def snapshots():
        return set((server.data / "snapshots").iterdir())

    def log_size():
        with contextlib.suppress(FileNotFoundError):
            return (server.data / "tailrace.duckdb.wal").stat().st_size

    time.sleep(rng.random() * 0.1)
    if look := {"commit": log_size, "snapshot": snapshots}.get(moment):
        before, deadline = look(), time.monotonic() + LONGEST_WATCH
        while look() == before:
            if time.monotonic() > deadline:
                return "any time"
            time.sleep(0.0005)
    return moment


def has_opened_database(server):
    with contextlib.suppress(psutil.Error, KeyError):
        return any(file.path.endswith(".duckdb") for file in server.children["runtime"].open_files())


def answers(server):
    with contextlib.suppress(psycopg.OperationalError), server.connect() as sql:
        return sql.execute("SELECT 1 FROM tcq_streams")


def kill_under_load(server, clients, rng):
    """Let the clients write, and kill the server on the way. Say how, or return None if the feed ran out first."""
    main, stop = clients[0], threading.Event()
    victim, goal = rng.choice(VICTIMS), main.acknowledged + rng.randrange(-CHUNK_ROWS, ROWS_PER_KILL)
    # The processes are found beforehand, so that the signals come at the moment.
    processes = {"server": psutil.Process(server.process.pid), **server.children}
    with ThreadPoolExecutor(len(clients)) as pool:
        runs = [pool.submit(each.run, server, random.Random(rng.random()), stop) for each in clients]
        try:
            wait_until(lambda: (main.acknowledged >= goal and main.is_waiting) or runs[0].done())
            moment = await_moment(server, rng.choice(MOMENTS), rng)
            wait_until(lambda: main.is_waiting or runs[0].done())
            if is_loaded := not runs[0].done():
                for role in processes if victim == "all" else [victim]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        processes[role].kill()
        finally:
            stop.set()
    for run in runs:
        run.result()
    if not is_loaded:
        assert main.acknowledged == len(main.lines), f"the feed broke off by itself: {server.log.read_text()}"
        return None
    if victim in ("all", "server"):
        server.process.wait()
        server.process.stdout.close()
    return f"{victim}, at {moment}"


def kill_in_recovery(server, rng):
    """Kill a server that is down once more, while it comes back."""
    if server.process.poll() is not None:
        server.launch()
    wait_until(lambda: has_opened_database(server))
    time.sleep(rng.random() * 0.4)
    server.kill()


def kill_repeatedly(server, clients, rng, kills):
    done = Counter()
    while done.total() - done[IN_RECOVERY] < kills and (how := kill_under_load(server, clients, rng)):
        done[how] += 1
        if not how.startswith("ingress") and rng.random() < 0.2:
            kill_in_recovery(server, rng)
            done[IN_RECOVERY] += 1
        if server.process.poll() is not None:
            server.start()
        wait_until(lambda: answers(server))
        for client in clients:
            client.check(server)
    return done


def compare(folder, workload, seed, kills):
    """Return how the server was killed, and how many rows of tables were compared.

    Kills in recovery come on top of the `kills` under load. Those are fewer if the feed runs out.
    """
    results = []
    for name, flags in (("killed", ("--snapshot-rows", "1000", *SMALL_STATE)), ("calm", ())):
        (folder / name).mkdir()
        clients = workload.clients(seed, LEAST_ROWS + 5 * kills * ROWS_PER_KILL)
        with Server(folder / name, *flags) as server:
            with server.connect() as sql:
                sql.execute(workload.schema)
            if name == "killed":
                done = kill_repeatedly(server, clients, random.Random(seed), kills)
                rows = max(LEAST_ROWS, *(each.sent for each in clients if isinstance(each, Sender)))
            for client in clients:
                client.complete(server, rows)
            results.append(final_tables(server, workload.tables, workload.streams))
            assert "Traceback" not in server.log.read_text(), server.log.read_text()
    killed, calm = results
    differences = [difference(name, calm[name], killed[name]) for name in calm if calm[name] != killed[name]]
    assert not differences, "\n".join(differences)
    assert [name for name in calm if not calm[name]] == ["tcq_errors"]
    return done, sum(rows.total() for rows in calm.values())


def difference(name, calm, killed):
    lost, added = calm - killed, killed - calm
    return f"{name}: lost {[*lost][:3]} ({lost.total()}), added {[*added][:3]} ({added.total()})"
