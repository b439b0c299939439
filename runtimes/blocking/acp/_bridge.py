"""`Bridge` and `capture`, for threads."""

from typing import Any

from ...common._binding import parameters_of
from ...common.acp import _bridge as common
from ...common.acp import _capture
from .._face import opens
from .._runtime import Threads
from ._agent import Serves


class Bridge(Serves, of=common.Bridge):
    @parameters_of(common.Bridge)
    def __init__(self, *args: Any, **options: Any) -> None:
        self._wrap(common.Bridge(Threads(), *args, **options), owned=False)


capture = opens(_capture.capture)
