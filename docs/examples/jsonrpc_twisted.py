"""A JSON-RPC peer as a Twisted protocol, here as a server: python jsonrpc_twisted.py PORT"""

import logging
import sys

from twisted.internet import defer, protocol, reactor, task

from sansio import RemoteProtocolError, jsonrpc


class Peer(protocol.Protocol):
    """Handlers may return Deferreds. Cancelling a call's Deferred cancels its handler's."""

    def __init__(self, handlers):
        self.connection = jsonrpc.Connection("ndjson", cancellation="lsp")
        self.dispatcher = jsonrpc.Dispatcher(self.connection, handlers)
        self.calls, self.jobs = {}, {}

    def call(self, method, params=None):
        def cancel(_):
            del self.calls[call_id]
            self.connection.cancel(call_id)
            self.pump()

        call_id = self.connection.send_request(method, params)
        self.calls[call_id] = deferred = defer.Deferred(cancel)
        self.pump()
        return deferred

    def dataReceived(self, data):
        try:
            self.dispatcher.receive_data(data)
        except RemoteProtocolError as error:
            logging.warning("%s", error)
            reactor.callLater(0, self.transport.loseConnection)  # After what came before it.
        self.pump()

    def connectionLost(self, reason):
        self.dispatcher.close()
        self.pump()
        for job in list(self.jobs):
            self.stop(job)

    def pump(self):
        while action := self.dispatcher.next_action():
            match action:
                case jsonrpc.Job():
                    self.start(action)
                case jsonrpc.JobCancelled(job):
                    self.stop(job)
                case jsonrpc.CallSucceeded(call_id, result) if call_id in self.calls:
                    self.calls.pop(call_id).callback(result)
                case jsonrpc.CallFailed(call_id, error) if call_id in self.calls:
                    self.calls.pop(call_id).errback(error)
                case _:
                    logging.warning("%s", action)
        self.transport.write(self.connection.data_to_send())

    def start(self, job):
        def failed(failure):
            stopped = jsonrpc.RPCError(jsonrpc.ErrorCode.REQUEST_CANCELLED, "cancelled")
            cancelled = failure.check(defer.CancelledError)
            self.dispatcher.fail(job, stopped if cancelled else failure.value)

        def ended(_):
            del self.jobs[job]
            reactor.callLater(0, self.pump)

        self.jobs[job] = deferred = defer.maybeDeferred(job.handler, job.params)
        deferred.addCallbacks(lambda result: self.dispatcher.finish(job, result), failed)
        deferred.addBoth(ended)
        self.dispatcher.release(job)  # Handlers start in order, and then overlap.

    def stop(self, job):
        if job in self.jobs:
            self.jobs[job].cancel()


def make_peer():
    handlers = {
        "add": sum,
        "sleep": lambda params: task.deferLater(reactor, params[0], lambda: "awake"),
        "ask_back": lambda params: peer.call(*params),
    }
    peer = Peer(handlers)
    return peer


if __name__ == "__main__":
    factory = protocol.Factory.forProtocol(make_peer)
    listener = reactor.listenTCP(int(sys.argv[1]), factory, interface="127.0.0.1")
    print(f"listening on 127.0.0.1:{listener.getHost().port}", file=sys.stderr)
    reactor.run()
