"""Finds out which nodes pass kube-scheduler's filters, and lets it bind nothing."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from constrained_clusters import uid

ONE_TRY = {"podInitialBackoffSeconds": 600, "podMaxBackoffSeconds": 600}


@contextmanager
def listening_extender():
    offered = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            offered[uid(asked["Pod"])] = sorted(asked["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}, offered
        finally:
            server.shutdown()


def was_tried(api, item, offered):
    """A pod that no node suits never reaches the extender. Listing them all would slow the server."""
    meta = item["metadata"]
    return uid(item) in offered or api.get("Pod", meta["name"], meta["namespace"])["status"].get("conditions")
