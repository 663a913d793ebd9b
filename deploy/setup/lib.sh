# shellcheck shell=bash
# What the set-up scripts share. Each function does nothing if its result is already there.

TOOLS="${MUSTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/muster-tools}"
mkdir -p "$TOOLS/bin"
export PATH="$TOOLS/bin:$PATH"

say() { printf '%s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

need_docker() {
    docker info >/dev/null 2>&1 && return
    say "Docker does not answer. Start it, or set DOCKER_HOST, and try again."
    return 2
}

# apt_install PACKAGE...
apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 && return
    have apt-get || { say "Install $* and try again."; return 2; }
    say "Installing $*"
    # One unreachable source fails the update, and need not fail the install.
    as_root apt-get update -qq >/dev/null 2>&1 || true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

# conda_install PROGRAM PACKAGE
conda_install() {
    have "$1" && return
    have micromamba || { say "Install $1, or micromamba, and try again."; return 2; }
    say "Installing $2"
    micromamba create -q -y -p "$TOOLS/conda/$1" -c conda-forge "$2" >/dev/null
    ln -sf "$TOOLS/conda/$1/bin/$1" "$TOOLS/bin/$1"
}

# The Debian mirror that this machine's apt is set up with.
debian_mirror() {
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p
}

# debian_source SUITE
debian_source() {
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $1 main"
}

# debian_image NAME PACKAGES [MMDEBSTRAP OPTION]...
debian_image() {
    local name=$1 packages=$2
    shift 2
    docker image inspect "$name" >/dev/null 2>&1 && return
    apt_install mmdebstrap
    say "Building the image $name from Debian's packages"
    local archive
    archive=$(mktemp -d)
    as_root mmdebstrap --quiet --variant=essential --include="$packages" "$@" \
        bookworm "$archive/root.tar" "$(debian_source bookworm)"
    docker import "$archive/root.tar" "$name" >/dev/null
    rm -rf "$archive"
}

python_image() { debian_image muster-python:local python3,python3-pytest,git; }

toolchains_image() {
    debian_image muster-toolchains:local \
        cargo-web,curl,default-jdk-headless,git,golang-go,gradle,libc6-dev,maven,npm,python3-pytest,python3-venv \
        --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt=force-unsafe-io
}

busybox_image() {
    docker image inspect muster-busybox:local >/dev/null 2>&1 && return
    apt_install busybox-static
    local root applet
    root=$(mktemp -d)
    mkdir "$root/bin"
    cp /bin/busybox "$root/bin/"
    for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$applet"; done
    chmod 755 "$root"
    # The VOLUME is there for the test that such a mount stays inside the caps.
    tar -C "$root" -c . | docker import --change 'VOLUME /data' - muster-busybox:local >/dev/null
    rm -rf "$root"
}

# Debian 12's nats-server is too old. Debian 13's runs on both, and is unpacked without installing it.
nats_server() {
    if have nats-server; then
        local version
        version=$(nats-server --version | sed 's/.* v//')
        printf '2.10.23\n%s\n' "$version" | sort -V -C && return
    fi
    say "Unpacking nats-server from Debian 13"
    local work
    work=$(mktemp -d)
    mkdir -p "$work/lists/partial" "$work/cache" "$work/parts"
    debian_source trixie >"$work/sources.list"
    local apt=(apt-get -qq "-oDir::Etc::SourceList=$work/sources.list" "-oDir::Etc::SourceParts=$work/parts"
        "-oDir::State::Lists=$work/lists" "-oDir::Cache=$work/cache" "-oAPT::Sandbox::User=$(id -un)")
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download nats-server && dpkg -x nats-server_*.deb unpacked)
    install "$work/unpacked/usr/sbin/nats-server" "$TOOLS/bin/"
    hash -r
    rm -rf "$work"
}
