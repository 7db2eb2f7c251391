import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.avro_files import encoded
from tests.far_ends.common import in_thread


class Registry:
    """A schema registry with the part of Confluent's interface that reads. While `status` is set, it answers that."""

    def __init__(self, stack):
        self.answers, self.asked, self.status, registry = {}, [], None, self
        self._schemas = {}

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.asked.append(self.path)
                status, answer = 200, registry.answers.get(self.path)
                if self.headers["Authorization"] != "Basic " + base64.b64encode(b"app:hush/").decode():
                    status, answer = 401, {"error_code": 401}
                elif registry.status:
                    status, answer = registry.status, {"error_code": registry.status}
                elif answer is None:
                    status, answer = 404, {"error_code": 40403 if self.path.startswith("/schemas") else 40401}
                self.send_response_only(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        stack.callback(server.shutdown)
        in_thread(server.serve_forever, 0.01)
        self.url = f"http://app:hush%2F@127.0.0.1:{server.server_port}"

    def register(self, subject, schema, whole=None, **more):
        """Return its id, which is also its version. `whole` is the schema with its references written out."""
        number = len(self._schemas) + 1
        self._schemas[number] = whole or schema
        for path in (f"/schemas/ids/{number}", *(f"/subjects/{subject}/versions/{v}" for v in (number, "latest"))):
            self.answers[path] = {"schema": json.dumps(schema), **more}
        return number

    def message(self, number, value):
        return b"\0" + number.to_bytes(4, "big") + encoded(self._schemas[number], value)
