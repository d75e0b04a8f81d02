#!/bin/sh
# Installs what is missing for development. `tools` is enough for linters and unit tests; `lab` adds the lab's needs.
set -eu
cd "$(dirname "$0")/.."
cache=${LLAMAFLEET_LAB_CACHE:-/var/cache/llamafleet-lab}
venv=$cache/venv

stop() {
    echo "setup: $*" >&2
    exit 1
}

install_missing() {
    missing=
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2> /dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    command -v apt-get > /dev/null || stop "Only Debian and Ubuntu are set up automatically. Missing:$missing."
    [ "$(id -u)" = 0 ] || stop "Installing$missing needs root. Try again with sudo."
    echo "setup: installing$missing"
    update_apt
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends $missing
}

update_apt() {
    apt-get -qq update || echo "setup: some apt sources could not be read; going on with the others" >&2
}

set_up_tools() {
    { mkdir -p "$cache" && [ -w "$cache" ]; } 2> /dev/null ||
        stop "Cannot write to $cache. Try again with sudo, or name another folder in LLAMAFLEET_LAB_CACHE."
    command -v git > /dev/null || install_missing git
    if cmp -s requirements-dev.txt "$venv/requirements-dev.txt" && [ -x "$venv/bin/python" ]; then
        return
    fi
    python3 -c 'import ensurepip' 2> /dev/null || install_missing python3 python3-venv ca-certificates
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' || stop "Development needs Python 3.10 or later."
    echo "setup: installing the development tools in $venv"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement requirements-dev.txt
    cp requirements-dev.txt "$venv/"
}

check_machine() {
    [ "$(uname -s)" = Linux ] || stop "The lab runs only on Linux. Use a Debian or Ubuntu virtual machine."
    command -v apt-get > /dev/null || stop "The lab is set up with apt. Use a Debian or Ubuntu machine."
    [ "$(id -u)" = 0 ] || stop "The lab needs root for its hosts and their network. Try again with sudo."
}

set_up_lab() {
    # These are for the tests that run llama-server and its clients on this machine.
    install_missing libgomp1 curl openssl procps
    install_missing gpg gpg-agent  # to sign an apt source with a key that has expired
    install_missing podman runc iptables iproute2 mmdebstrap debian-archive-keyring openssh-client e2fsprogs
    # Only the tests of the report page need it, and Ubuntu has it only as a snap.
    command -v chromium > /dev/null || install_missing chromium || echo "setup: going on without Chromium" >&2
    if dpkg --compare-versions "$(podman --version | cut -d ' ' -f 3)" ge 4; then
        install_missing netavark aardvark-dns
    fi
    # The lab unpacks the registry from its package, which takes current package lists.
    [ -d "$cache/downloads/docker-registry" ] || update_apt
}

case ${1:-} in
    tools) set_up_tools ;;
    lab)
        check_machine
        set_up_tools
        set_up_lab
        ;;
    *) stop "Usage: $0 tools|lab" ;;
esac
