"""An HTTP proxy on loopback. Whatever a CONNECT names, it leads to one port of loopback."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class Tunnel(socketserver.ThreadingTCPServer):
    """A context manager. `targets` are the addresses asked for, and `login` is the USER:PASSWORD that it demands."""

    daemon_threads = True

    def __init__(self, port, login=None):
        super().__init__(("127.0.0.1", 0), _Connect)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.targets = []
        self.port = port
        self.authorization = login and "Basic " + base64.b64encode(login.encode()).decode()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Connect(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if self.headers["Proxy-Authorization"] != self.server.authorization:
            return self.send_error(407)
        self.server.targets.append(self.path)
        with socket.create_connection(("127.0.0.1", self.server.port)) as upstream, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {self.connection: upstream, upstream: self.connection}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
