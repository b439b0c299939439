"""The registry of agents, for threads."""

from ...common.acp import _registry as common
from .._face import opens

load_registry = opens(common.load_registry)
