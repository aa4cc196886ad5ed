"""`earwitness alerts`."""

from earwitness import subscribe, terminal


async def run(url: str | None, stream_id: str | None, replay: bool, follow: bool, as_json: bool) -> None:
    async for alert in subscribe.alerts(url, stream_id, replay, follow):
        terminal.emit(alert, as_json)
