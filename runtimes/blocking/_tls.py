"""For the classes that do not take a `Runtime` yet."""

from typing import Any

from ..common.transports import _tls
from ._face import show
from ._transport import Stream, adapt


def start_tls(transport: Any, context: Any, **options: Any) -> Stream:
    wire = adapt(transport)
    return show(wire._run(_tls.start_tls(wire._rt, wire._inner, context, **options)))  # type: ignore[no-any-return]
