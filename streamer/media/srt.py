"""SRT through the system's ffmpeg, for builds of PyAV that lack it."""

import atexit
import re
import shutil
import subprocess
import tempfile

from av._core import library_meta

from earwitness_core.errors import InputError
from streamer.media.urls import OPEN_TIMEOUT_S, NothingArrivedError, read_timeout_s

PYAV_HAS_SRT = "--enable-libsrt" in library_meta["libavformat"]["configuration"]
_INSTALL_HINT = "install one with 'sudo apt-get install ffmpeg' or 'brew install ffmpeg'"


class SrtRelay:
    """Copies the stream's bytes, untouched, to a pipe that PyAV reads."""

    def __init__(self, url: str) -> None:
        program = shutil.which("ffmpeg")
        if program is None:
            raise InputError(f"SRT needs an ffmpeg program; {_INSTALL_HINT}")
        command = [program, "-nostdin", "-loglevel", "error", "-protocol_whitelist", "srt", "-probesize", "32"]
        command += ["-timeout", f"{read_timeout_s(url) * 1e6:.0f}", "-listen_timeout", f"{OPEN_TIMEOUT_S * 1e6:.0f}"]
        command += ["-f", "data", "-i", url, "-map", "0", "-c", "copy", "-flush_packets", "1", "-f", "data", "pipe:1"]
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        # In its own session, Ctrl-C reaches Earwitness alone, which then ends the stream cleanly.
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=self._errors, start_new_session=True)
        atexit.register(self._process.kill)  # the thread that reads it may still be blocked then
        assert self._process.stdout
        self._pipe = self._process.stdout
        self.target = f"pipe:{self._pipe.fileno()}"

    def failure(self) -> InputError | None:
        """Why ffmpeg gave up, if it did. Its own words repeat the URL, passphrase included."""
        self._errors.seek(0)
        complaint = self._errors.read(65_536).decode(errors="replace")
        if "Protocol not found" in complaint:
            return InputError(f"this ffmpeg was built without SRT; {_INSTALL_HINT}")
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
