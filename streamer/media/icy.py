"""Reads an Icecast or SHOUTcast stream with its titles. FFmpeg reads them too, but PyAV shows only the first."""

import errno
import html
import re
import sys
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from typing import Self

import av

from earwitness_core.errors import InputError
from streamer.media.notices import ByteMark, new_marks, tidy_title
from streamer.media.web_client import WebClient, WebResponse

_TITLE = re.compile(rb"StreamTitle='(.*?)';(?=\s*(?:\w+='|\0|$))", re.DOTALL)
"""A title may itself hold quotes and semicolons, which nothing escapes."""
_BLOCK_UNIT = 16


class IcyStream:
    """A file for PyAV, of the audio alone."""

    def __init__(self, response: HTTPResponse, interval: int) -> None:
        self._response, self._interval = response, interval
        self._offset, self._until_block = 0, interval
        self._title: str | None = None
        self.marks = new_marks()

    @classmethod
    def open(cls, url: str) -> Self | None:
        """None if the server takes no further listener, or if it sends no titles and FFmpeg can read it."""
        with suppress(OSError, HTTPException, ValueError, InputError):
            response = WebClient().get(url, {"Icy-MetaData": "1"})
            if re.fullmatch("[1-9][0-9]{0,8}", interval := response.headers.get("icy-metaint", "").strip()):
                return cls(response, int(interval))
            if isinstance(response, WebResponse) and response.is_icy:
                return cls(response, sys.maxsize)
            response.close()
        return None

    def read(self, size: int) -> bytes:
        try:
            if not self._until_block:
                self._read_block()
            data = self._response.read1(min(size, self._until_block))
        except (OSError, HTTPException) as error:
            reason = "no data arrived in time" if isinstance(error, TimeoutError) else "the connection was lost"
            raise av.FFmpegError(errno.EIO, reason) from None
        self._offset, self._until_block = self._offset + len(data), self._until_block - len(data)
        return data

    def close(self) -> None:
        self._response.close()

    def _read_block(self) -> None:
        block = self._response.read(_BLOCK_UNIT * int.from_bytes(self._response.read(1)))
        self._until_block = self._interval
        if (found := _TITLE.search(block)) and (title := tidy_title(_text(found[1]))) != self._title:
            # The first block names what was already playing.
            self.marks.append(ByteMark(0 if self._offset == self._interval else self._offset, title))
            self._title = title


def _text(data: bytes) -> str:
    """The protocol names no encoding. Icecast sends Latin-1, and the letters that it lacks by their numbers."""
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub("&#[0-9]{1,7};", lambda found: html.unescape(found[0]), text)
