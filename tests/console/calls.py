"""Calls for the scripted detector, and a look at everything that NATS holds."""

from contextlib import suppress

from nats.js.errors import NotFoundError

from earwitness_core.nats import queues, subjects
from streamer.clipping.windowing import Windower, new_connection
from streamer.publish import publish_clips
from tests.scripted.audio import scripted
from tests.support import FRAMING, until


def a_call(stream_id, duration_s=8, fake=True, **metadata):
    windower = Windower(new_connection(stream_id, metadata), "auto")
    return [*windower.push(scripted("speech", duration_s, fake)[:, None]), *windower.finish()]


async def send(js, *calls):
    for clips in calls:
        await publish_clips(js, iter(clips), FRAMING)


async def stored(js):
    """Every message of every stream, bucket and object store."""
    found = b""
    for info in await js.streams_info():
        sequence = 0
        with suppress(NotFoundError):
            while True:
                message = await js.get_msg(info.config.name, sequence + 1, ">", next=True)
                found, sequence = found + message.subject.encode() + (message.data or b""), message.seq
    return found


async def count(js, stream):
    return (await js.stream_info(stream)).state.messages


async def until_worked_off(js):
    async def is_idle():
        screen = await js.consumer_info(subjects.CLIPS, subjects.SCREEN_CONSUMER)
        left = [await count(js, stream) for stream in (subjects.TRACKING, subjects.ESCALATIONS, subjects.TRACKING)]
        return not (screen.num_pending or screen.num_ack_pending or any(left) or await queues.backlog(js))

    async def asks():
        with suppress(NotFoundError):
            return await is_idle()

    await until(asks)
