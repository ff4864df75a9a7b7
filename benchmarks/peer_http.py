"""An HTTPS server and a client for `peers.py`, both light enough that the proxy between them is what is measured.

`load URL` prints the median ms of a request on one kept connection, and the requests a second on eight.
"""

import asyncio
import json
import os
import selectors
import socket
import ssl
import statistics
import sys
import time
from urllib.parse import urlsplit

BODY = b"x" * 1000 + b"END"


class Answers(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if data.endswith(b"\r\n\r\n"):
            self.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY))


async def serve(port):
    (context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain("server.pem")
    await (await asyncio.get_running_loop().create_server(Answers, "127.0.0.1", port, ssl=context)).serve_forever()


def connect(url):
    via = urlsplit(os.environ["HTTPS_PROXY"]) if "HTTPS_PROXY" in os.environ else url
    plain = socket.create_connection((via.hostname, via.port))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if via is not url:
        plain.sendall(f"CONNECT {url.netloc} HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode())
        assert b" 200 " in plain.recv(1000)
    return ssl.create_default_context().wrap_socket(plain, server_hostname=url.hostname)


def load(url):
    request, connections = f"GET /x HTTP/1.1\r\nHost: {url.netloc}\r\n\r\n".encode(), [connect(url) for _ in range(8)]

    def finish(connection):
        while not (data := connection.recv(65536)).endswith(b"END"):
            assert data

    times = []
    for _ in range(300):
        began = time.perf_counter()
        connections[0].sendall(request)
        finish(connections[0])
        times.append(time.perf_counter() - began)
    selector, count, began = selectors.DefaultSelector(), 0, time.perf_counter()
    for connection in connections:
        selector.register(connection, selectors.EVENT_READ)
        connection.sendall(request)
        finish(connection)
        connection.sendall(request)
    while (taken := time.perf_counter() - began) < 1:
        for key, _ in selector.select():
            finish(key.fileobj)
            key.fileobj.sendall(request)
            count += 1
    print(json.dumps([1000 * statistics.median(times), count / taken]))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        import uvloop

        uvloop.run(serve(int(sys.argv[2])))
    else:
        load(urlsplit(sys.argv[2]))
