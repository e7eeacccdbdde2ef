# shellcheck shell=bash
# How scripts/test and scripts/bench install what they need. They source this from the repository's root.

# Installs a Debian package, where that takes no password.
install_package() {
    local as_root=()
    command -v apt-get >/dev/null || return 1
    if [[ $(id -u) != 0 ]]; then
        sudo -n true 2>/dev/null || return 1
        as_root=(sudo -n)
    fi
    # Debian starts a package's service, and has it start at every boot, unless these two files forbid that.
    # A policy that is there is the owner's say.
    local policy=/usr/sbin/policy-rc.d preset=/run/systemd/system-preset/00-rollwright-test.preset
    (
        made=("$preset")
        [[ -e $policy ]] || made+=("$policy")
        trap '"${as_root[@]}" rm -f "${made[@]}"' EXIT
        echo 'disable *' | "${as_root[@]}" install -D -m 644 /dev/stdin "$preset" || exit
        [[ -e $policy ]] || printf '#!/bin/sh\nexit 101\n' | "${as_root[@]}" install -m 755 /dev/stdin "$policy" || exit
        "${as_root[@]}" apt-get update -qq >&2 &&
            "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
                apt-get install -qq -y --no-install-recommends "$1" >&2
    )
}

have() {
    command -v "$1" >/dev/null || install_package "$2"
}

# Installs a package unless the command after its name succeeds. Prints the name if that did not help.
package_unless() {
    "${@:2}" &>/dev/null || { install_package "$1" && "${@:2}" &>/dev/null; } || echo "$1"
}

has_static_busybox() { [[ -x /bin/busybox ]] && ! ldd /bin/busybox; }
has_static_libc() { [[ -f $(cc -print-file-name=libc.a) ]]; }

# Installs conda-forge's packages into the named folder of target/tools, where the tests and benchmarks look.
install_tools() {
    command -v micromamba >/dev/null &&
        micromamba create --quiet --yes --prefix "$PWD/target/tools/$1" --override-channels --channel conda-forge "${@:2}" >&2
}
