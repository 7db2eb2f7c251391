import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.far_ends.common import in_thread


class Webhook:
    """After a drop it also refuses a post, and takes one without answering."""

    def __init__(self, stack, files):
        self.received, self.mishaps, hook = [], [], self
        self.most_bytes = 1 << 20

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                rows = json.loads(body := self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.mishaps.pop() if hook.mishaps else 413 if len(body) > hook.most_bytes else 204
                status = status if self.headers["Authorization"] == "Bearer hush" else 401
                hook.received += [row["n"] for row in rows if status in (204, None)]
                self.close_connection = status is None
                if status:
                    self.send_response_only(status)
                    self.end_headers()

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        stack.callback(server.shutdown)
        in_thread(server.serve_forever, 0.01)
        self.url = f"http://127.0.0.1:{server.server_port}/hush"
        self.sink = f"FROM s TO '{self.url}' WITH (authorization = 'Bearer hush')"

    def taken(self):
        return list(self.received)

    def drop(self):
        self.mishaps += [None, 503]
