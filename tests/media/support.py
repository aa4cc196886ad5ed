import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from streamer.media.decode import Decoder


def ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-nostdin", "-y", "-v", "error", *map(str, arguments)], check=True)


def heard(source, **options):
    """The first channel, and why some of it was not read."""
    decoder = Decoder(source, **options)
    return np.concatenate(list(decoder))[:, 0], decoder.cut_short


@contextmanager
def serving(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def serving_folder(folder):
    """Yields its URL, and the paths that are asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with serving(partial(Handler, directory=folder)) as url:
        yield url, asked


@contextmanager
def delivered(path, way):
    """The file as a source of that kind."""
    if way == "file":
        yield path
    elif way == "upload":
        with path.open("rb") as file:
            yield file
    elif way == "url":
        with serving_folder(path.parent) as (url, _):
            yield f"{url}/{path.name}"
    else:
        os.mkfifo(pipe := path.with_name(f"pipe-{path.name}"))

        def write():
            with suppress(BrokenPipeError):
                pipe.write_bytes(path.read_bytes())

        (writer := threading.Thread(target=write)).start()
        yield pipe
        writer.join()
        pipe.unlink()
