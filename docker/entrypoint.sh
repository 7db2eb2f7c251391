#!/usr/bin/env bash
# serve [FLAGS], health, feed, or any other command of tailrace. Flags alone are for serve.
set -euo pipefail

[[ $# -gt 0 && $1 != -* ]] || set -- serve "$@"

case $1 in
serve)
    export TAILRACE_HOST=${TAILRACE_HOST:-0.0.0.0} TAILRACE_DATA=${TAILRACE_DATA:-/data}
    exec tailrace "$@"
    ;;
health)
    exec 3<>"/dev/tcp/127.0.0.1/${TAILRACE_HTTP_PORT:-5580}"
    printf 'GET /healthz HTTP/1.0\r\nHost: localhost\r\n\r\n' >&3
    read -r -t 4 _ status _ <&3 || exit 1
    [[ $status == 200 ]]
    ;;
feed)
    exec tailrace send trades < <(exec tailrace simulate)
    ;;
*)
    exec tailrace "$@"
    ;;
esac
