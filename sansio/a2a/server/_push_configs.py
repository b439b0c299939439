"""The operations on a task's push notification configs."""

from __future__ import annotations

from typing import Any

import attrs

from ... import _json
from ..._errors import LocalProtocolError
from ...http._url import parse_url
from .. import _errors as errors
from .. import _operations as ops
from .._models import PushConfig, PushConfigPage
from ._caller import Caller
from ._effects import Work, query
from ._engine import Engine
from ._exchange import check_name
from ._feed import Feed
from ._finding import load, page_token, read_token
from ._push import config_of, headers_for
from .storage import Webhook, is_storable

_MAX_CONFIG_SIZE = 64 * 1024


def new_webhook(engine: Engine, config: PushConfig, feed: Feed, caller: Caller) -> Work[Webhook]:
    """Check a caller's config for the feed's task, and return it as it is to be stored."""
    if (pusher := engine.pusher) is None:
        raise errors.PushNotSupportedError
    check_name("id", config.id)
    if "/" in config.id:
        raise errors.InvalidParamsError("id: it cannot have a slash, since it goes in a path")
    try:
        parse_url(config.url)
        headers_for(config)
    except LocalProtocolError as error:
        raise errors.InvalidParamsError(f"The webhook cannot be called: {error}") from error
    if not pusher.policy.accept_refused and not pusher.policy.allows(config.url):
        raise errors.InvalidParamsError("url: this server does not push to that address")
    # In 0.3, the config that has no id of its own goes by the task's.
    id = config.id or (feed.id if caller.version == "0.3" else engine.host.new_id())
    # Unknown members are not kept: on a second reading, one might be taken for a known one.
    login = config.authentication and attrs.evolve(config.authentication, extra={})
    data = _json.dumps(attrs.evolve(config, id=id, task_id=feed.id, authentication=login, extra={}))
    if len(data) > _MAX_CONFIG_SIZE:
        raise errors.InvalidParamsError(f"The config is over {_MAX_CONFIG_SIZE} bytes")
    others = (yield from query(engine.store.webhooks, feed.id)) if feed.record else []
    if sum(each.id != id for each in others) >= (limit := engine.limits.max_webhooks):
        reason = f"The task is at its limit of {limit} webhooks (max_webhooks)"
        raise errors.InvalidParamsError(reason)
    return Webhook(feed.id, id, caller.version, data)


def perform(
    engine: Engine, request: Any, caller: Caller
) -> Work[PushConfig | PushConfigPage | None]:
    """Set, delete, get or list a task's configs."""
    if engine.pusher is None:
        raise errors.PushNotSupportedError
    sets = isinstance(request, ops.SetPushConfig)
    feed, _ = yield from load(engine, (request.config if sets else request).task_id, caller)
    if sets:
        webhook = yield from new_webhook(engine, request.config, feed, caller)
        if not (yield from query(engine.store.set_webhook, webhook)):
            raise errors.TaskNotFoundError
        engine.pusher.wake_soon()  # On a task that has ended, the webhook is due at once.
        return config_of(webhook)
    if isinstance(request, ops.DeletePushConfig):
        if is_storable(request.id):
            yield from query(engine.store.delete_webhook, feed.id, request.id)
        return None
    webhooks = yield from query(engine.store.webhooks, feed.id)
    if isinstance(request, ops.ListPushConfigs):
        return _page(request, webhooks)
    if not request.id and caller.version != "0.3":
        raise errors.InvalidParamsError("id: it is missing or empty")
    found = [each for each in webhooks if each.id == (request.id or feed.id)]
    if not (found := found or ([] if request.id else webhooks)):
        raise errors.TaskNotFoundError("The task has no such push notification config")
    return config_of(found[0])


def _page(request: ops.ListPushConfigs, webhooks: list[Webhook]) -> PushConfigPage:
    if (request.page_size or 0) < 0:
        raise errors.InvalidParamsError("pageSize: it must not be negative")
    after = read_token(request.page_token, "w(.+)")[1] if request.page_token else ""
    rest = [each for each in webhooks if each.id > after]
    page = rest[: request.page_size or None]
    token = page_token(f"w{page[-1].id}") if len(page) < len(rest) else ""
    return PushConfigPage(configs=tuple(map(config_of, page)), next_page_token=token)
