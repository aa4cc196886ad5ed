import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from earwitness_core.audio import to_pcm16
from tests.scripted.model import scripted_settings
from workers.bank.entries import Entry
from workers.bank.folder import BankFolder

SECOND = 16_000
THOUGHT = "<think><audio_understanding>[0(s)-4(s)] A voice.</audio_understanding><plan>Check it.</plan></think>"
RATIONALE = {
    "for_real": "There is a breath before the second phrase.",
    "for_fake": "The pitch moves in even steps throughout.",
    "reconciliation": "The breath is faint, so the even pitch counts for more.",
}


def settings_with(allm=None, **sections):
    return scripted_settings(investigate={"orchestrator": "allm"}, allm=allm or {}, **sections)


def call(name="speech_deepfake_detector", **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def ending(answer):
    return f"<description>The tools have spoken.</description>\n<answer>{answer}"


def completion(text, finish_reason="stop", **extra):
    return json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish_reason}], **extra}).encode()


def fill_bank(folder, real, synthetic, each=6):
    entries = [
        Entry(
            exemplar_id=f"{label}-{number}",
            label=label,
            group=f"{label}-{number}",
            playable=True,
            pcm=to_pcm16(voice[number * SECOND : (number + 2) * SECOND]),
        )
        for label, voice in (("real", real), ("fake", synthetic))
        for number in range(each)
    ]
    BankFolder(folder).put(*entries)
    return BankFolder(folder)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, "at": time.monotonic(), **request})
        answer = self.server.answer(request)
        status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
        body = completion(body) if isinstance(body, str) else body
        with suppress(OSError):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def endpoint(answer):
    """A chat server on loopback. `answer` gives the model's text, a body, or a status, headers and a body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.requests = answer, []
        server.allm = {"url": f"http://127.0.0.1:{server.server_port}/v1", "model": "mock", "comparison": "none"}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_turn(*replies):
    """The n-th reply of every chat."""
    return lambda request: replies[min(len(request["messages"]) // 2, len(replies)) - 1]


def in_order(*answers):
    remaining = iter(answers)
    return lambda _: next(remaining, answers[-1])
