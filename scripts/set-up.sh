#!/bin/sh
# Installs nats-server and Python from the system's package manager if they are missing, and makes .venv.
# With "tests", it also installs the programs that the tests use as clients, and the accuracy gate's speech.
set -eu
PATH="$PATH:/usr/sbin"

install() {
    echo "Installing $*"
    if command -v apt-get >/dev/null; then
        sudo=$([ "$(id -u)" = 0 ] || echo sudo)
        $sudo apt-get update -qq
        $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
    elif command -v brew >/dev/null; then
        brew install "$@"
    else
        echo "Found neither apt-get nor Homebrew. Install $* and run this again." >&2
        exit 1
    fi
}

find_python() {
    for python in python3 python3.13 python3.12 python3.11; do
        "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && return
    done
    return 1
}

command -v nats-server >/dev/null || install nats-server
if [ "${1:-}" = tests ] && command -v dpkg >/dev/null; then
    clients="chromium ffmpeg icecast2 libasound2-plugins libportaudio2 openssl pulseaudio pulseaudio-utils sip-tester"
    clients="$clients libbcg729-0 libopencore-amrnb0 libopencore-amrwb0 libspeexdsp1 libvo-amrwbenc0" # the call chain
    speech="codec2-examples espeak-ng flite ktuberling-data"
    # shellcheck disable=SC2086
    dpkg -s $clients $speech >/dev/null 2>&1 || install $clients $speech
fi

[ -x .venv/bin/pip ] && exit
if ! find_python; then
    if command -v apt-get >/dev/null; then
        install python3-venv
        find_python || install python3.11-venv # Ubuntu 22.04's default is 3.10
    else
        install python@3.13
    fi
    find_python || { echo "Python 3.11 or later is needed." >&2; exit 1; }
fi
"$python" -m venv .venv
