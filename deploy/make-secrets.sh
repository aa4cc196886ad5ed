#!/bin/sh
# Makes the certificates, passwords and tokens that Compose, Kubernetes and systemd all read.
# Usage: make-secrets.sh FOLDER [NAME_OR_ADDRESS...], with any further names by which clients reach NATS.
# Run again, it renews the server's certificate and keeps everything else.
set -eu
folder=${1:?usage: make-secrets.sh FOLDER [NAME_OR_ADDRESS...]}
shift
umask 077
mkdir -p "$folder"
cd "$folder"
chmod 700 .

for name in "$@"; do
    case $name in
        "" | *[!A-Za-z0-9.:*-]*) echo "'$name' is neither a host name nor an address" >&2; exit 2 ;;
        *:*:*) echo "IP:$name" ;;
        *:*) echo "give '$name' without a port" >&2; exit 2 ;;
        *[!0-9.]*) echo "DNS:$name" ;;
        *) echo "IP:$name" ;;
    esac
done >>names.txt
names=$(printf '%s\n' DNS:localhost IP:127.0.0.1 DNS:nats DNS:nats-0.nats DNS:nats-1.nats DNS:nats-2.nats \
    DNS:nats.earwitness.svc | sort -u - names.txt | paste -sd, -)

certificate() {
    output=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc "$@" 2>&1) ||
        { echo "$output" >&2; exit 1; }
}

[ -f ca.pem ] || certificate -days 3650 -subj "/CN=Earwitness CA" -keyout ca-key.pem -out ca.pem \
    -addext keyUsage=critical,keyCertSign
certificate -days 825 -subj /CN=nats -CA ca.pem -CAkey ca-key.pem -keyout server-key.pem -out server.pem \
    -addext basicConstraints=critical,CA:false -addext extendedKeyUsage=serverAuth,clientAuth \
    -addext "subjectAltName=$names"
# Containers read these as other users. On the host, the folder keeps them private.
chmod 644 ca.pem server.pem server-key.pem

# It starts with letters, or nats-server could read it as a number.
secret() { echo "ew$(openssl rand -hex 24)"; }

for role in admin producer ingest screen track investigate console subscriber; do
    [ -f $role.env ] || {
        echo "EARWITNESS_NATS_USER=$role"
        echo "EARWITNESS_NATS_PASSWORD=$(secret)"
        echo "EARWITNESS_NATS_INBOX_PREFIX=_INBOX_$role"
        case $role in
            ingest) echo "EARWITNESS_INGEST_TOKEN=$(secret)" ;;
            console) echo "EARWITNESS_CONSOLE_TOKEN=$(secret)" ;;
        esac
    } >$role.env
    sed -n "s/^EARWITNESS_NATS_PASSWORD=/NATS_$(echo $role | tr a-z A-Z)_PASSWORD=/p" $role.env
done >nats.env
sed -n 's/^EARWITNESS_CONSOLE_TOKEN=//p' console.env >console-token
echo "Wrote $folder, with a certificate for $names"
