# shellcheck shell=bash
# A minimal Debian that has nothing of the host's but its kernel, its network and its way to packages.

ROOT_RELEASE=bookworm
ROOT_STAMP=.melra-clean-root
ROOT_CLONE=/srv/melra
EXTRA_CAS=/usr/local/share/ca-certificates
PASSED_ON=(
    TERM {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY
    PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL npm_config_registry NPM_CONFIG_REGISTRY GOPROXY GOSUMDB
)

require_root_or_nothing_in() {
    [[ ! -e $1 || -f $1/$ROOT_STAMP || (-d $1 && -z $(ls -A -- "$1")) ]] ||
        die "$1 is not empty, and is not a finished root of this script's. Name a new folder, or remove this one."
}

# They join the system's store when ca-certificates is installed.
pass_on_cas() {
    local name
    mkdir -p "$1$EXTRA_CAS"
    if [[ -d $EXTRA_CAS ]]; then cp -RL --remove-destination "$EXTRA_CAS/." "$1$EXTRA_CAS"; fi
    for name in SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT; do
        if [[ -f ${!name-} && ! ${!name} -ef $CA_STORE ]]; then install -m 644 "${!name}" "$1$EXTRA_CAS/$name.crt"; fi
    done
}

bootstrap_root() {
    say "Making a minimal Debian 12 in $1"
    local mirror
    mirror=$(debian_mirror)
    pass_on_cas "$1"
    debootstrap --variant=minbase --force-check-gpg "$ROOT_RELEASE" "$1" ${mirror:+"$mirror"} >/dev/null ||
        die "debootstrap failed, as $1/debootstrap/debootstrap.log tells. Remove $1, then try again."
    mirror=$(debian_mirror Debian-Security)
    if [[ -n $mirror ]]; then echo "deb $mirror $ROOT_RELEASE-security main" >>"$1/etc/apt/sources.list"; fi
    # The network is the host's, so a package must not start its server.
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d"
    # Syncing each file of 700 packages is slow, and this root can be made again.
    echo force-unsafe-io >"$1/etc/dpkg/dpkg.cfg.d/unsynced"
    touch "$1/$ROOT_STAMP"
}

pass_on_network() {
    install -m 644 /etc/hosts /etc/resolv.conf "$1/etc"
    has_program apt-config || return 0
    apt-config dump | sed -nE '/^Acquire::(https?::Proxy( |::)|Check-(Date|Valid-Until) )/Ip' >"$1/etc/apt/apt.conf.d/99host"
}

# A registry may be named in a file instead of the environment.
export_registries() {
    local index
    if index=$(python3 -m pip config get global.index-url 2>/dev/null); then export PIP_INDEX_URL=${PIP_INDEX_URL:-$index}; fi
    if index=$(npm config get registry 2>/dev/null); then export npm_config_registry=$index; fi
}

update_clone() {
    git init --quiet --initial-branch main "$1"
    git -C "$1" fetch --quiet --update-shallow "$CHECKOUT" HEAD
    git -C "$1" checkout --quiet --force -B main FETCH_HEAD
    say "The clone is at $(git -C "$1" log -1 --format='%h, "%s"'). What is not committed is not in it."
}

# /dev is new, so /sys, with the cgroups that podman needs, is all that is bound from the host.
mount_system() {
    local device
    mount -t proc proc proc
    mount --rbind /sys sys
    mount -t tmpfs -o mode=755 tmpfs run
    mount -t tmpfs -o mode=755 tmpfs dev
    for device in /dev/{null,zero,full,random,urandom,tty,fuse,net/tun}; do
        if [[ -c $device ]]; then cp -a --parents "$device" .; fi
    done
    mkdir dev/pts
    mkdir -m 1777 dev/shm run/lock
    mount -t devpts -o newinstance,ptmxmode=666,mode=620,gid=5 devpts dev/pts
    ln -s pts/ptmx /proc/self/fd dev
    ln -s fd/0 dev/stdin
    ln -s fd/1 dev/stdout
    ln -s fd/2 dev/stderr
}

# FOLDER ARGUMENT...: called as process 1 of new mount and PID namespaces.
run_in_root() {
    local root=$1 name environment=(HOME=/root LANG=C.UTF-8 PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin)
    shift
    [[ -f $root/$ROOT_STAMP ]] || bootstrap_root "$root"
    pass_on_network "$root"
    update_clone "$root$ROOT_CLONE"
    export_registries
    for name in "${PASSED_ON[@]}"; do
        if [[ -n ${!name-} ]]; then environment+=("$name=${!name}"); fi
    done

    # The kernel refuses user namespaces in a chroot, so the root must really be replaced.
    mount --bind "$root" "$root"
    cd "$root" || exit
    mount_system
    pivot_root . .
    hash -r
    umount --lazy .
    cd "$ROOT_CLONE" || exit
    # The `exit` keeps bash as process 1, where it reaps orphans.
    exec env -i "${environment[@]}" bash -c 'scripts/demo && scripts/test "$@"; exit' init "$@"
}
