"""JSON-RPC over a WebSocket, which needs no framing: python jsonrpc_websockets.py"""

import asyncio
import logging

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

from sansio.jsonrpc import CallFailed, CallSucceeded, Connection, Dispatcher


async def flush(connection, websocket):
    for message in connection.messages_to_send():
        await websocket.send(message, text=True)


async def answer(websocket):
    connection = Connection(framing=None)
    dispatcher = Dispatcher(connection, {"add": sum})
    async for message in websocket:
        dispatcher.receive_message(message)
        for problem in dispatcher.run_jobs():
            logging.warning("%s", problem)
        await flush(connection, websocket)


async def call(url, method, params):
    connection = Connection(framing=None)
    connection.send_request(method, params)
    async with connect(url) as websocket:
        while True:
            await flush(connection, websocket)
            for event in connection.receive_message(await websocket.recv()):
                match event:
                    case CallSucceeded(result=result):
                        return result
                    case CallFailed(error=error):
                        raise error


async def main():
    async with serve(answer, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        print(await call(f"ws://127.0.0.1:{port}", "add", [2, 3]))


if __name__ == "__main__":
    asyncio.run(main())
