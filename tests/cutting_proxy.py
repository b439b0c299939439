"""A TCP proxy that cuts connections at seeded random bytes. It runs in threads of its own.

    with CuttingProxy(server_port, seed=1, cuts=200, span=(1, 2000)) as proxy:
        ...  # Talk to proxy.port.
    assert proxy.cuts_made == 200

Until `cuts` have been made, each connection is cut once a number of the server's bytes, drawn
from `span`, has passed. Later connections are left alone.
"""

import contextlib
import random
import select
import socket
import threading


class CuttingProxy:
    def __init__(self, port, *, seed=0, cuts=1, span=(1, 2000), host="127.0.0.1"):
        self.cuts_made = 0
        self._upstream = host, port
        self._random = random.Random(seed)
        self._cuts = cuts
        self._span = span
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._stop, self._stopped = socket.socketpair()
        self._sockets = set()
        self._relays = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info):
        self._stop.close()
        self._acceptor.join()
        for sock in list(self._sockets):
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
        for thread in self._relays:
            thread.join()
        self._listener.close()
        self._stopped.close()

    def _accept(self):
        while self._stopped not in select.select([self._listener, self._stopped], [], [])[0]:
            client, _ = self._listener.accept()
            try:
                server = socket.create_connection(self._upstream)
            except OSError:
                client.close()
                continue
            self._sockets |= {client, server}
            arguments = client, server, self._random.randint(*self._span)
            self._relays.append(threading.Thread(target=self._relay, args=arguments, daemon=True))
            self._relays[-1].start()

    def _relay(self, client, server, budget):
        with client, server, contextlib.suppress(OSError):
            for sock in client, server:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)):
                    break
                if source is server:
                    if 0 < budget <= len(data) and self._take_cut():
                        client.sendall(data[:budget])
                        break
                    budget -= len(data)
                (client if source is server else server).sendall(data)
        self._sockets -= {client, server}

    def _take_cut(self):
        with self._lock:
            due = self.cuts_made < self._cuts
            self.cuts_made += due
            return due
