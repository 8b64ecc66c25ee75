#!/bin/sh
# The entrypoint of the tests' PostgreSQL image. With no password it only sleeps, so that the image can
# also be a sandbox that has psql.
set -eu
[ -n "${POSTGRES_PASSWORD:-}" ] || exec sleep infinity
[ "$(id -u)" != 0 ] || exec setpriv --reuid 1000 --regid 1000 --clear-groups "$0" "$@"

export PGDATA=/tmp/data
echo "$POSTGRES_PASSWORD" >/tmp/password
initdb --no-sync --username postgres --pwfile /tmp/password --auth-host password --no-locale
echo "unix_socket_directories = '/tmp'
fsync = off" >>"$PGDATA/postgresql.conf"
# Like the official image, it first runs a server that takes no TCP connections. MongoDB's first
# server listens on loopback, which SETUP_ADDRESS imitates.
pg_ctl start --options "-c listen_addresses='${SETUP_ADDRESS:-}'"
createdb --username postgres app
sleep "${SETUP_SECONDS:-0.5}"
pg_ctl stop
exec postgres -c listen_addresses='*' "$@"
