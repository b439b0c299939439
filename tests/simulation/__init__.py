"""The shipped clients and servers, joined by faulty links on a virtual clock."""

import gc
import random
from importlib import import_module

from .world import World

PROTOCOLS = ("jsonrpc", "sse", "acp", "a2a", "eca")


def simulate(protocol, seed):
    """Raise if the run breaks a rule. Return the world, whose `tally` says what happened."""
    world = World(seed)
    random.seed(seed)  # The HTTP client draws its pauses from this.
    gc.disable()  # The A2A server holds weak references, so a collection would change the run.
    try:
        world.run(import_module(f"{__name__}.{protocol}").scenario)
    except Exception as error:
        error.add_note(f"again: python -m tests.simulation {protocol} --first {seed} --seeds 1")
        raise
    finally:
        gc.enable()
    return world
