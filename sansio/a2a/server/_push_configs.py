"""The operations on a task's push notification configs."""

from __future__ import annotations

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
from ._finding import check_name, load, page_token, read_token
from ._push import config_of, headers_for
from .storage import Webhook, is_storable

_MAX_CONFIG_SIZE = 64 * 1024


def new_webhook(
    engine: Engine, config: PushConfig, task_id: str, caller: Caller, *, new: bool = False
) -> Work[Webhook]:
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
    id = config.id or (task_id if caller.version == "0.3" else engine.host.new_id())
    # Unknown members are not kept: on a second reading, one might be taken for a known one.
    login = config.authentication and attrs.evolve(config.authentication, extra={})
    config = attrs.evolve(config, id=id, task_id=task_id, authentication=login, extra={})
    data = _json.dumps(config.to_json())
    if len(data) > _MAX_CONFIG_SIZE:
        raise errors.InvalidParamsError(f"The config is over {_MAX_CONFIG_SIZE} bytes")
    others = [] if new else (yield from query(engine.store.webhooks, task_id))
    if sum(each.id != id for each in others) >= (limit := engine.limits.max_webhooks):
        reason = f"The task is at its limit of {limit} webhooks (max_webhooks)"
        raise errors.InvalidParamsError(reason)
    return Webhook(task_id, id, caller.version, data)


def _load_for_push(engine: Engine, task_id: str, caller: Caller) -> Work[None]:
    if engine.pusher is None:
        raise errors.PushNotSupportedError
    yield from load(engine, task_id, caller)


def set_config(engine: Engine, request: ops.SetPushConfig, caller: Caller) -> Work[PushConfig]:
    yield from _load_for_push(engine, request.config.task_id, caller)
    webhook = yield from new_webhook(engine, request.config, request.config.task_id, caller)
    if not (yield from query(engine.store.set_webhook, webhook)):
        raise errors.TaskNotFoundError
    engine.changed([])  # On a task that has ended, the webhook is due at once.
    return config_of(webhook)


def get_config(engine: Engine, request: ops.GetPushConfig, caller: Caller) -> Work[PushConfig]:
    yield from _load_for_push(engine, request.task_id, caller)
    if not request.id and caller.version != "0.3":
        raise errors.InvalidParamsError("id: it is missing or empty")
    webhooks = yield from query(engine.store.webhooks, request.task_id)
    found = [each for each in webhooks if each.id == (request.id or request.task_id)]
    if not (found := found or ([] if request.id else webhooks)):
        raise errors.TaskNotFoundError("The task has no such push notification config")
    return config_of(found[0])


def list_config(
    engine: Engine, request: ops.ListPushConfigs, caller: Caller
) -> Work[PushConfigPage]:
    yield from _load_for_push(engine, request.task_id, caller)
    if (request.page_size or 0) < 0:
        raise errors.InvalidParamsError("pageSize: it must not be negative")
    after = read_token(request.page_token, "w(.+)")[1] if request.page_token else ""
    webhooks = yield from query(engine.store.webhooks, request.task_id)
    rest = [each for each in webhooks if each.id > after]
    page = rest[: request.page_size or None]
    token = page_token(f"w{page[-1].id}") if len(page) < len(rest) else ""
    return PushConfigPage(configs=tuple(map(config_of, page)), next_page_token=token)


def delete_config(engine: Engine, request: ops.DeletePushConfig, caller: Caller) -> Work[None]:
    yield from _load_for_push(engine, request.task_id, caller)
    if is_storable(request.id):
        yield from query(engine.store.delete_webhook, request.task_id, request.id)
