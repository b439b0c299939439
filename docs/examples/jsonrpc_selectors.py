"""A JSON-RPC server in a bare selectors loop: python jsonrpc_selectors.py PORT"""

import logging
import selectors
import socket
import sys

from sansio import RemoteProtocolError
from sansio.jsonrpc import Connection, Dispatcher


def converse(sock):
    """Serve one client. Each yield says what the socket must be ready for."""
    connection = Connection("ndjson")
    dispatcher = Dispatcher(connection, {"add": sum})
    reading = True
    while reading:
        yield selectors.EVENT_READ
        try:
            if data := sock.recv(65536):
                dispatcher.receive_data(data)
            else:
                reading = False
                dispatcher.receive_eof()
        except RemoteProtocolError as error:  # What came before the fault is still answered.
            reading = False
            logging.warning("%s", error)
        for problem in dispatcher.run_jobs():
            logging.warning("%s", problem)
        unsent = memoryview(connection.data_to_send())
        while unsent:  # Nothing is read meanwhile, so answers cannot pile up.
            yield selectors.EVENT_WRITE
            unsent = unsent[sock.send(unsent) :]


def serve(listener):
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fileobj is listener:
                sock, _ = listener.accept()
                sock.setblocking(False)
                conversation = converse(sock)
                selector.register(sock, next(conversation), conversation)
                continue
            try:
                selector.modify(key.fileobj, next(key.data), key.data)
            except (StopIteration, OSError):
                selector.unregister(key.fileobj).fileobj.close()


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        serve(listener)
