# shellcheck shell=bash
# What `run` and `learn` share.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=deploy/setup/lib.sh
source "$here/../../deploy/setup/lib.sh"
export PYTHONDONTWRITEBYTECODE=1

# An image that exists is not built again, so change the tag with the libraries.
IMAGE=muster-corpus:2
# A link to the latest run of each refactor, with learning and without.
LEARNED=$TOOLS/corpus/learned

usage() {
    say "Usage: $here/run MUSTER_BINARY script | agent | relay DIR [muster run options]"
    say "       $here/run MUSTER_BINARY learn REFACTOR (--model NAME | relay DIR) [--alone N] [--resume] [muster run options]"
    say "       $here/run MUSTER_BINARY learned [PLOT.svg]"
    exit 2
}

set_up() {
    need_docker
    nats_server
    # What the checks and the projects' tests import.
    local libraries=(python3-{pytest,pyflakes,chardet,dateutil,freezegun,future,json-pointer,kgb,markupsafe,mock,nose}
        python3-{pkg-resources,psutil,ptyprocess,pyasn1,pyparsing,requests,simplejson,six,tz,webencodings,webob})
    debian_image "$IMAGE" "git,openssl,python3 ${libraries[*]}"
    python3 -m pip --version >/dev/null 2>&1 || apt_install python3-pip
    mkdir -p "$TOOLS/corpus/runs" "$LEARNED"
}

# fetch WORK_FOLDER
fetch() { python3 "$here/fetch.py" "$here/projects.tsv" "$TOOLS/corpus/repos" >"$1/repos.txt" || exit 2; }

# play_model WORK_FOLDER NAME [ARGUMENT]: starts NAME.py, and makes it the model.
play_model() {
    local url
    exec 3< <(exec python3 "$here/$2.py" "${@:3}")
    player=$!
    trap 'kill "$player"' EXIT
    read -r url <&3
    cat >"$1/muster.toml" <<TOML
default_model = "$2"

[models.$2]
base_url = "$url"
model = "$2"
first_token_timeout = "1h"
call_timeout = "1h"
TOML
    export MUSTER_CONFIG=$1/muster.toml
}
