"""One leg without sockets, on a clock that the test turns."""

import math
import random

from streamer.clipping.clip_writer import ClipWriter
from streamer.clipping.leg_clock import LegClock
from streamer.clipping.windowing import Windower, new_connection
from streamer.net.rtp_packets import parse_packet
from streamer.net.rtp_receiver import RtpReceiver


class Line:
    def __init__(self):
        self.now, self.clips = 0.0, []
        writer = ClipWriter(Windower(new_connection("line"), "auto", blank_keypad_tones=True), self.clips.append)
        self.leg_clock = LegClock(writer, 0.0, lambda: self.now)
        self._receiver = RtpReceiver(lambda: self.leg_clock, {101: "dtmf", 111: "opus"}, 1e9, lambda: self.now)

    def wait_until(self, moment):
        for second in range(math.floor(self.now) + 1, math.floor(moment) + 1):
            self.now = second
            self._receiver.tick()
            self.leg_clock.tick()
        self.now = moment

    def play(self, arrivals):
        """Takes RTP packets, each with its time of arrival."""
        for moment, data in arrivals:
            self.wait_until(moment)
            if packet := parse_packet(data):
                self._receiver.receive(packet)
        self._receiver.finish()
        return self.finish()

    def finish(self):
        self.leg_clock.finish()
        return self.clips


def impaired(packets, loss, jitter_s, seed):
    """Each packet is lost by chance, or moved by up to `jitter_s` either way."""
    chance = random.Random(seed)
    moved = [(0.02 * number + chance.uniform(0, 2 * jitter_s), packet) for number, packet in enumerate(packets)]
    return sorted(one for one in moved if chance.random() >= loss)
