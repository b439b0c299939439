"""The C on many threads. It bites hardest on free-threaded Python, where it must need no GIL."""

import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import attrs

import sansio
from sansio.jsonrpc import Model

from .support import DECODERS, pieces


def on_threads(work):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(4)))


def test_importing_leaves_the_gil_as_it_was():
    code = "import sys, sansio.jsonrpc; print(getattr(sys, '_is_gil_enabled', lambda: True)())"
    free = sysconfig.get_config_var("Py_GIL_DISABLED")
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{not free}\n"


def test_a_model_is_first_used_on_many_threads_while_its_data_changes():
    @attrs.frozen
    class Shared(Model):
        items: list[dict[str, int]]

    items = [{"a": 1000}] * 50

    def work(number):
        for round in range(500):
            if number == 0:
                items[:] = [{str(key): 1000 for key in range(round % 9)} for _ in range(round % 70)]
            for model in Shared(items), Shared.from_json({"items": items}):
                for written in model.to_json(), sansio.loads(sansio.dumps(model)):
                    assert {value for item in written["items"] for value in item.values()} <= {1000}

    on_threads(work)


def test_a_decoder_that_is_wrongly_shared_gives_only_what_it_was_fed(framing):
    decoder, wire = DECODERS[framing](), b"Content-Length: 9\r\n\r\ndata: x\n\n" * 300

    def work(number):
        items = []
        with suppress(sansio.RemoteProtocolError):
            for chunk in pieces(wire, 5 + number) if sansio.ACCELERATED or not number else ():
                items += decoder.receive_data(chunk)
        return b"".join(item.data.encode() if framing == "sse" else item for item in items)

    assert set(b"".join(on_threads(work))) <= set(wire)
