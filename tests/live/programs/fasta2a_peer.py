"""fasta2a, which sends 0.3's method names with 1.0's bodies: `call URL`."""

import asyncio
import sys

from fasta2a.client import A2AClient


async def call(url):
    client = A2AClient(url)
    message = {"role": "user", "message_id": "1", "parts": [{"text": "Weather?"}]}
    task = (await client.send_message(message))["result"]["task"]
    assert (await client.get_task(task["id"]))["result"]["artifacts"] == task["artifacts"]
    *_, last = [each async for each in client.stream_message(message | {"message_id": "2"})]
    assert last["result"]["status_update"]["status"]["state"] == "completed"
    print("".join(part["text"] for part in task["artifacts"][0]["parts"]))


asyncio.run(call(sys.argv[2]))
