"""Child processes on threads."""

from ..common.transports import _process
from ._face import Shown, blocks, opens, plain
from ._transport import Stream


class ChildProcess(Stream, of=_process.ChildProcess):
    pid = Shown[int]()
    returncode = Shown[int | None]()
    stderr = Shown[str]()
    wait = blocks(_process.ChildProcess.wait)
    terminate = plain(_process.ChildProcess.terminate)
    kill = plain(_process.ChildProcess.kill)


spawn = opens(_process.spawn, ChildProcess)
