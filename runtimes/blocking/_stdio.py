"""The program's own standard input and output, on threads."""

from ..common.transports import _stdio
from ._face import opens
from ._transport import Stream

stdio = opens(_stdio.stdio, Stream)
