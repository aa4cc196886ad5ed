from tests.console.support import an_alert


async def test_an_unknown_parameter_is_named_with_the_known_ones_and_nothing_is_done(console):
    await console.raise_alerts(alert := an_alert())
    review = f"/api/incidents/{alert.incident_id}/review"
    for method, path, body, words in [
        ("GET", "/api/incidents?status=confirmed", None, ("'status'", "state, content")),
        ("GET", "/api/incidents.csv?caller=", None, ("'caller'", "stream_id")),
        ("GET", "/api/incidents?state=confirmed&state=suspected", None, ("'state'", "twice")),
        ("GET", "/api/incidents", {"state": "dismissed"}, ("'state'", "takes none")),
        ("GET", "/api/exemplars?page=2", None, ("'page'", "limit, before")),
        ("GET", "/api/streams?status=live", None, ("'status'", "takes none")),
        ("POST", "/api/scan?fromat=html", None, ("'fromat'", "name, format")),
        ("DELETE", "/api/streams/call-1?dry_run=1", None, ("'dry_run'", "takes none")),
        ("DELETE", "/api/streams/call-1", {"dry_run": True}, ("'dry_run'", "takes none")),
        ("PUT", review, {"verdict": "real"}, ("'verdict'", "decision, note, reviewer")),
        ("PUT", f"{review}?note=x", {"decision": "real"}, ("'note'", "takes none")),
        ("POST", "/api/mutes", {"stream_id": "a", "chanel": 1}, ("'chanel'", "channel, within_s")),
    ]:
        answer = await console.call(method, path, json=body)
        assert answer.status == 400, path
        assert all(word in answer.content_text for word in words), answer.content_text
    [incident] = await console.get("/api/incidents", state="confirmed", limit=5)
    assert (incident["review"], await console.get("/api/mutes")) == (None, [])
    assert (await console.call("GET", "/api/nothing?x=1")).status == 404
    page = await console.call("GET", "/history?status=dismissed")
    assert (page.status, "unknown query parameter" in page.content_text) == (400, True)
