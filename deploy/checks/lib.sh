# shellcheck shell=bash
# What `run` and `compose` share. Sourced with their arguments.

CHECKS=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
DEPLOY=$(dirname "$CHECKS")
# shellcheck source-path=SCRIPTDIR source=../setup/lib.sh
source "$DEPLOY/setup/lib.sh"

if [ $# != 1 ] || [ ! -x "$1" ]; then
    say "Usage: $0 MUSTER_BINARY"
    exit 2
fi
need_docker
BINARY=$(realpath "$1")
# The caller's own fleet and settings stay out of it.
unset "${!MUSTER_@}"
WORK=$(mktemp -d)
cd "$WORK" || exit
# A copy, since a build may replace the binary meanwhile.
install -D "$BINARY" "$WORK/bin/muster"
export PATH="$WORK/bin:$PATH" no_proxy=127.0.0.1

step() { say "== $* (at $SECONDS s)"; }
fail() { say "FAILED: $*"; exit 1; }

# Begins as a number does, which NATS would misread if it were not quoted.
new_secret() { echo "1e$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')"; }

# wait_for WHAT COMMAND...
wait_for() {
    local what=$1 deadline=$((SECONDS + 60))
    shift
    until "$@" >/dev/null 2>&1; do
        [ "$SECONDS" -lt "$deadline" ] || fail "waited a minute for $what"
        sleep 0.3
    done
}

# holds PROMQL: whether it gives a result on the server at $PROMETHEUS.
holds() {
    curl -fsS "${PROMETHEUS:?}/api/v1/query" --data-urlencode "query=$1" | jq -e '.data.result != []' >/dev/null
}

# make_repo NAME FILE...: a repository under repos/ whose files each say "old".
make_repo() {
    local folder=$WORK/repos/$1 file
    local git=(env -i PATH="$PATH" git -C "$folder" -c user.name=Check -c user.email=check@example.invalid)
    shift
    mkdir -p "$folder"
    for file in "$@"; do echo old >"$folder/$file"; done
    "${git[@]}" init -q -b main
    "${git[@]}" add .
    "${git[@]}" commit -q -m Start
}

# expect_results FOLDER JSON: how many of the exported tasks ended with each reason, or in success.
expect_results() {
    local found
    found=$(jq -sc 'map(.reason // .status) | group_by(.) | map({(.[0]): length}) | add' "$1"/runs/*/metadata.json)
    jq -ne "$found == $2" >/dev/null || fail "the tasks ended as $found, not as $2"
    say "The tasks ended as $found"
}
