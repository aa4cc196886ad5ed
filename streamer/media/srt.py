"""SRT through the system's ffmpeg, for builds of PyAV that lack it."""

import atexit
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from subprocess import PIPE
from urllib.parse import parse_qs, urlsplit

from av._core import library_meta

from earwitness_core.errors import InputError
from streamer.media.urls import OPEN_TIMEOUT_S, NothingArrivedError, read_timeout_s

PYAV_HAS_SRT = "--enable-libsrt" in library_meta["libavformat"]["configuration"]
_INSTALL_HINT = "install one with 'sudo apt-get install ffmpeg' or 'brew install ffmpeg'"


class SrtRelay:
    """Copies the stream to a pipe that PyAV reads."""

    def __init__(self, url: str) -> None:
        program = shutil.which("ffmpeg")
        if program is None:
            raise InputError(f"SRT needs an ffmpeg program; {_INSTALL_HINT}")
        arguments, script = _arguments(url)
        command = [program, "-nostdin", "-loglevel", "error", *arguments, "-c", "copy", "-flush_packets", "1", "pipe:1"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        # In its own session, Ctrl-C reaches Earwitness alone, which then ends the stream cleanly.
        self._process = subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=self._errors, start_new_session=True)
        atexit.register(self._process.kill)  # the thread that reads it may still be blocked then
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError), self._process.stdin as private:
            private.write(script.encode())
        self._pipe = self._process.stdout
        self.target = f"pipe:{self._pipe.fileno()}"

    def failure(self) -> InputError | None:
        """Why ffmpeg gave up, if it did. Its own words repeat the URL, passphrase included."""
        self._errors.seek(0)
        complaint = self._errors.read(65_536).decode(errors="replace")
        if "Protocol not found" in complaint:
            return InputError(f"this ffmpeg was built without SRT; {_INSTALL_HINT}")
        if "unknown keyword" in complaint:
            return InputError("an SRT passphrase or stream id needs ffmpeg 5 or later")
        if re.search(r"(?i)password|BADSECRET|UNSECURE", complaint):
            return InputError("the SRT passphrase was not accepted")
        if re.search(r"(?i)already in use|cannot bind|unable to bind|Cannot assign", complaint):
            return InputError("its address is in use, or is not this machine's")
        return NothingArrivedError("no SRT connection was made") if complaint else None

    def close(self) -> None:
        atexit.unregister(self._process.kill)
        self._process.kill()
        self._process.wait()
        self._pipe.close()
        self._errors.close()


def _arguments(url: str) -> tuple[list[str], str]:
    """ffmpeg's input and output, and what it is to read from standard input.

    Any user can read a command line. The one other way to give ffmpeg a URL is a concat script, and since that cannot
    pass bytes through, the audio is then put in a new transport stream.
    """
    waits = {"timeout": f"{read_timeout_s(url) * 1e6:.0f}", "listen_timeout": f"{OPEN_TIMEOUT_S * 1e6:.0f}"}
    if not parse_qs(urlsplit(url).query).keys() & {"passphrase", "streamid", "srt_streamid"} and "#" not in url:
        options = [word for name, value in waits.items() for word in (f"-{name}", value)]
        source = ["-protocol_whitelist", "srt", "-probesize", "32", *options, "-f", "data", "-i", url]
        return [*source, "-map", "0", "-f", "data"], ""
    if not url.isprintable():
        raise InputError("the URL holds a control character")
    quoted = url.replace("'", r"'\''")
    lines = ["ffconcat version 1.0", f"file '{quoted}'", "option analyzeduration 500000"]
    lines += [f"option {name} {value}" for name, value in waits.items()]
    source = ["-protocol_whitelist", "pipe,srt", "-probesize", "32", "-f", "concat", "-safe", "0", "-i", "pipe:0"]
    prompt = ["-muxdelay", "0", "-pes_payload_size", "0", "-max_interleave_delta", "500000"]
    return [*source, "-copyts", "-map", "0:a:u", *prompt, "-f", "mpegts"], "\n".join([*lines, ""])
