"""Other people's programs, as the sources' clients."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
from aiohttp import web

from earwitness.benchmark.call_senders import siprec_body
from earwitness.benchmark.deployment import free_port
from earwitness.runtime.listening import listening
from tests.sources.rig import wait_for

AS_ROOT = os.geteuid() == 0

WHIP_PAGE = """<script type="module">
const context = new AudioContext({sampleRate: 48000}), player = context.createBufferSource();
player.buffer = await context.decodeAudioData(await (await fetch("AUDIO")).arrayBuffer());
const line = new MediaStreamAudioDestinationNode(context, {channelCount: 1});
const peer = new RTCPeerConnection({encodedInsertableStreams: true}), sent = [];
const canvas = document.createElement("canvas");
setInterval(() => canvas.getContext("2d").fillRect(0, 0, 9, 9), 1000);
player.connect(line);
for (const track of [...canvas.captureStream(1).getTracks(), ...line.stream.getTracks()]) {
  const {readable, writable} = peer.addTransceiver(track, {direction: "sendonly"}).sender.createEncodedStreams();
  const transform = (frame, next) => {
    if (track.kind === "audio") sent.push([...new Uint8Array(frame.data)]);
    next.enqueue(frame);
  };
  readable.pipeThrough(new TransformStream({transform})).pipeTo(writable);
}
await peer.setLocalDescription();
const offer = {method: "POST", headers: {"Content-Type": "application/sdp"}, body: peer.localDescription.sdp};
const reply = await fetch("ENDPOINT", offer), session = new URL(reply.headers.get("Location"), reply.url);
player.onended = () => setTimeout(async () => {
  await fetch(session, {method: "DELETE"});
  await fetch("report", {method: "POST", body: JSON.stringify(sent)});
}, 100);
await peer.setRemoteDescription({type: "answer", sdp: await reply.text()});
while (peer.connectionState !== "connected" || !(await fetch("play", {cache: "no-store"})).ok)
  await new Promise(done => setTimeout(done, 200));
player.start();
</script>"""


@asynccontextmanager
async def program(*command, **options):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = await asyncio.create_subprocess_exec(*map(str, command), process_group=0, **quiet | options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


@asynccontextmanager
async def whip_publisher(folder, audio, endpoint):
    """Chromium plays `audio` once the folder holds a file named `play`. Yields a future of its Opus packets."""
    sent = asyncio.get_running_loop().create_future()

    async def report(request):
        sent.set_result([bytes(frame) for frame in json.loads(await request.read())])
        return web.Response()

    (folder / "whip.html").write_text(WHIP_PAGE.replace("AUDIO", audio.name).replace("ENDPOINT", endpoint))
    application = web.Application(client_max_size=1 << 24)
    application.add_routes([web.post("/report", report), web.static("/", folder)])
    async with listening(application, "127.0.0.1", 0) as url, chromium(f"{url}/whip.html", folder / "profile"):
        yield sent


def chromium(url, profile):
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --autoplay-policy=no-user-gesture-required --remote-debugging-port=0"
    flags += " --allow-loopback-in-peer-connection --disable-features=WebRtcHideLocalIpsWithMdns,MediaRouter"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return program("chromium", *flags.split(), offline, *["--no-sandbox"] * AS_ROOT, f"--user-data-dir={profile}", url)


@asynccontextmanager
async def icecast(folder, port, burst_bytes=65_535):
    """The source's password is `secret`."""
    owner = "<changeowner><user>nobody</user><group>nogroup</group></changeowner>" * AS_ROOT
    (config := folder / "icecast.xml").write_text(
        f"""<icecast><limits><burst-size>{burst_bytes}</burst-size><queue-size>4000000</queue-size></limits>
        <authentication><source-password>secret</source-password></authentication><hostname>127.0.0.1</hostname>
        <listen-socket><port>{port}</port><bind-address>127.0.0.1</bind-address></listen-socket>
        <paths><logdir>/tmp</logdir><webroot>/nonexistent</webroot><adminroot>/nonexistent</adminroot></paths>
        <logging><accesslog>-</accesslog><errorlog>-</errorlog></logging>
        <security><chroot>0</chroot>{owner}</security></icecast>"""
    )
    async with program("icecast2", "-c", config) as server:
        await wait_for(lambda: psutil.Process(server.pid).net_connections("tcp"))
        yield


@asynccontextmanager
async def pulseaudio(folder: Path):
    """Yields an environment in which the default input hears whatever is played."""
    folder.mkdir()
    (folder / "alsa.conf").write_text("pcm.default { type pulse }\nctl.default { type pulse }\n")
    (folder / "client.conf").write_text("autospawn = no\n")
    own = {"HOME": folder, "XDG_RUNTIME_DIR": folder, "PULSE_CLIENTCONFIG": folder / "client.conf"}
    own |= {"ALSA_CONFIG_PATH": folder / "alsa.conf", "PULSE_SERVER": f"unix:{folder}/s"}
    own["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={folder}/none"
    environment = os.environ | {name: str(value) for name, value in own.items()}
    modules = ["-L", "module-null-sink rate=48000 norewinds=1"]
    modules += ["-L", f"module-native-protocol-unix auth-anonymous=1 socket={folder}/s"]
    async with program("pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *modules, env=environment):
        await wait_for((folder / "s").exists)
        yield environment


async def sipp(folder, port, call_id, caller_mulaw, agent_wav, duration_s, transport="u1"):
    """SIPp plays the caller's leg itself, and has ffmpeg play the agent's. Returns whether the call succeeded."""

    def request(method, sequence, more=""):
        return f"""<![CDATA[
{method} sip:srs@[remote_ip]:[remote_port] SIP/2.0
Via: SIP/2.0/[transport] [local_ip]:[local_port];branch=[branch]
From: <sip:src@[local_ip]>;tag=[pid]
To: <sip:srs@[remote_ip]>[peer_tag_param]
Call-ID: [call_id]
CSeq: {sequence} {method}
Contact: <sip:src@[local_ip]:[local_port]>;+sip.src
Content-Length: [len]
{more}
]]>"""

    body = "Require: siprec\nContent-Type: multipart/mixed;boundary=part\n\n" + siprec_body().replace("\r", "")
    agent = f"ffmpeg -nostdin -v error -re -i {agent_wav} -ar 8000 -c pcm_mulaw"
    agent += " -f rtp rtp://127.0.0.1:[$port]?pkt_size=172"
    (scenario := folder / f"{call_id}.xml").write_text(f"""<?xml version="1.0"?>
<scenario name="siprec">
<send retrans="500">{request("INVITE", 1, body)}</send>
<recv response="200"><action>
  <ereg regexp="[+]sip.srs" search_in="hdr" header="Contact:" check_it="true" assign_to="all"/>
  <ereg regexp="label:1.*m=audio ([0-9]+) .*recvonly" search_in="body" check_it="true" assign_to="all,port"/>
</action></recv>
<send>{request("ACK", 1)}</send>
<nop><action><exec rtp_stream="{caller_mulaw},1,0"/><exec command="{agent}"/></action></nop>
<pause milliseconds="{round(1000 * duration_s)}"/>
<send retrans="500">{request("BYE", 2)}</send>
<recv response="200"/>
</scenario>""")
    own = ["-i", "127.0.0.1", "-mi", "127.0.0.1", "-ci", "127.0.0.1", "-bind_local"]
    own += ["-p", free_port(), "-mp", free_port(), "-cp", free_port(), "-t", transport, "-max_socket", 100]
    command = ["sipp", f"127.0.0.1:{port}", "-sf", scenario, "-m", 1, "-nostdin", "-cid_str", call_id, *own]
    async with program(*command, "-trace_err", cwd=folder) as process:
        return await process.wait() == 0
