import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from sansio.runtimes.testing import check_runtime

from . import PROTOCOLS, simulate
from .world import World

# A simulation in which these never happen would pass and show little.
EXPECTED = {
    "jsonrpc": ["results", "TimeoutError", "ConnectionClosed", "cancelled handlers", "full links"],
    "sse": ["resumptions", "streams completed", "streams given up", "calls failed"],
    "acp": ["turns: end_turn", "turns: cancelled", "questions that were withdrawn", "last words"],
    "a2a": ["tasks: input-required", "tasks: canceled", "subscriptions", "store faults"],
    "eca": ["turns: finished", "turns: cancelled", "turns: ConnectionClosed", "approvals"],
}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_seed_breaks_a_rule(protocol):
    tally = sum((simulate(protocol, seed).tally for seed in range(300)), Counter())
    missing = {"fragments", "stalls", "cuts", *EXPECTED[protocol]} - set(tally)
    assert not missing


@pytest.mark.parametrize("seed", range(6))
def test_the_world_keeps_the_rules_of_a_runtime(seed):
    # It has no real threads, and no files.
    skip = ["threaded holds nothing up", "threaded gives up at its timeout", "from_thread", "watch"]
    World(seed).run(lambda world: check_runtime(world, skip=skip))


def test_a_seed_gives_the_same_run_in_another_process():
    command = [sys.executable, "-m", "tests.simulation", "--first", "1000", "--seeds", "10"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    for protocol, line in zip(PROTOCOLS, output.splitlines()[1::2], strict=True):
        tally = sum((simulate(protocol, seed).tally for seed in range(1000, 1010)), Counter())
        assert line.strip() == ", ".join(f"{what} {n}" for what, n in sorted(tally.items()))
