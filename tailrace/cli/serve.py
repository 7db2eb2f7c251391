"""`tailrace serve`."""

from argparse import Namespace

from tailrace.ipc.budget import divide
from tailrace.server.clients.access import Limits
from tailrace.server.options import Options, given_password
from tailrace.server.supervisor import serve


def run(arguments: Namespace) -> int:
    ports = {"sql": arguments.port, "ingress": arguments.ingress_port, "egress": arguments.egress_port}
    ports["http"], names = arguments.http_port, arguments.http_hosts or ()
    limits = Limits(arguments.max_connections, arguments.authentication_timeout)
    running = (arguments.init, arguments.functions, arguments.snapshot_rows)
    security = (given_password(arguments.password, arguments.password_file), arguments.tls_cert, arguments.tls_key)
    budget = divide(arguments.memory_limit, arguments.state_memory, arguments.spool_limit)
    more = {
        "workers": arguments.workers or (0 if arguments.ray else 1),
        "ray": arguments.ray,
        "http_hosts": names,
        "budget": budget,
        "logs_json": arguments.log_format == "json",
    }
    more["runs_connectors"] = arguments.connectors == "on"
    return serve(Options(arguments.data, arguments.host, ports, *running, *security, limits, arguments.files, **more))
