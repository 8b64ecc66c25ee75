# shellcheck shell=sh disable=SC2154 # relay.rs defines the variables.
# Says which relay this machine needs, takes it and the certificates from stdin, and becomes it.
# The host sends no frame until the relay is ready, so `head` can't read too far.
set -e
uname -m
read -r relay_bytes bundle_bytes
mkdir -p "$folder"
cd "$folder"
head -c $((relay_bytes + bundle_bytes)) >payload
rm -f relay
head -c "$relay_bytes" payload >relay
tail -c "$bundle_bytes" payload >bundle.pem
cat /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt >>bundle.pem 2>/dev/null || :
chmod 755 relay
exec ./relay
