"""Checks other users' requests to make or delete a consumer, and passes on the harmless ones.

The server's permissions see only a request's subject. Its body could name the webhook's consumer, or have stored
messages delivered to any subject in the owner's account.
"""

import json
import re
from contextlib import suppress
from functools import partial

from nats.aio.client import Client
from nats.aio.msg import Msg

from earwitness.console.names import WEBHOOK_CONSUMER
from earwitness.runtime.nats_accounts import GATE, INBOXES
from earwitness_core.nats.bus import TRANSIENT

_ANSWER_S = 5
_BAD_REQUEST = {"code": 400, "err_code": 10003}


async def open_gate(client: Client) -> None:
    """It stays open as long as the client."""
    await client.subscribe(f"{GATE}.>", cb=partial(_pass_on, client))
    await client.flush()


async def _pass_on(client: Client, request: Msg) -> None:
    call = request.subject.removeprefix(f"{GATE}.")
    with suppress(*TRANSIENT):
        try:
            body = _checked(call, request.data)
        except (ValueError, RecursionError) as error:
            answer = json.dumps({"error": _BAD_REQUEST | {"description": str(error)}}).encode()
        else:
            answer = (await client.request(f"$JS.API.{call}", body, _ANSWER_S)).data
        if request.reply:
            await client.publish(request.reply, answer)


def _checked(call: str, body: bytes) -> bytes:
    _, verb, _, *names = re.sub(r"^CONSUMER\.DURABLE", "CONSUMER", call).split(".")
    request = {} if verb == "DELETE" else json.loads(body, object_hook=_with_plain_keys)
    config = request.get("config", {}) if isinstance(request, dict) else None
    if not isinstance(config, dict):
        raise ValueError("expected a consumer's configuration")
    if WEBHOOK_CONSUMER in (*names[:1], config.get("name"), config.get("durable_name")):
        raise ValueError(f"the consumer {WEBHOOK_CONSUMER} is the console's; choose another name")
    if not str(config.get("deliver_subject") or INBOXES).startswith(INBOXES):
        raise ValueError(f"a deliver subject must begin with {INBOXES}")
    return b"" if verb == "DELETE" else json.dumps(request).encode()


def _with_plain_keys(fields: dict[str, object]) -> dict[str, object]:
    """The server reads keys in any letter case, so one in another spelling would escape the checks."""
    return {key: value for key, value in fields.items() if re.fullmatch(r"[a-z0-9_.-]+", key)}
