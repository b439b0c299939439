"""What sdk_agent.py does, on the runtime that the argument names. It also prints and logs."""

import logging
import sys

from tests.harness import Runtime

rt = Runtime(sys.argv[1])


async def prompt(turn):
    print("printed")
    logging.getLogger("host").info("logged")
    match turn.text.split():
        case ["ask"]:
            call = await rt(turn.start_tool_call("Do it", kind="execute"))
            await rt(turn.say("yes" if await rt(turn.request_permission(call)) else "no"))
        case ["copy", source, target]:
            await rt(turn.write_text_file(target, await rt(turn.read_text_file(source))))
        case ["wait"]:
            await rt(turn.say("waiting"))
            await rt(turn.sleep(60))
        case words:
            for word in words:
                await rt(turn.say(word))


async def main():
    await rt(rt.module("acp").Agent(rt.handler(prompt)).serve())


logging.basicConfig(level=logging.INFO, format="the host's format: %(message)s")
rt.run(main)
