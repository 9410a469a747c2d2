# shellcheck shell=bash
# The base image of the container tests. It is built from Debian's packages, so that no test needs a registry.

IMAGES=$CHECKOUT/.tools/images
IMAGE_RELEASE=bookworm
IMAGE_PACKAGES=bubblewrap,ca-certificates,curl,git,libseccomp2,procps,python3,python3-venv

# Root makes the tree and removes it. The archive goes through a pipe, so it is the user's.
bootstrap_into() {
    local as_root=() mirror
    ((EUID == 0)) || as_root=(sudo --preserve-env=http_proxy,https_proxy,no_proxy)
    mirror=$(debian_mirror)
    # shellcheck disable=SC2016  # The inner shell expands them.
    "${as_root[@]}" bash -ec '
        PATH=$PATH:/usr/sbin:/sbin
        tree=$(mktemp -d /var/tmp/melra-base.XXXXXX)
        trap "rm -rf --one-file-system $tree" EXIT
        chmod 755 "$tree"
        debootstrap --variant=minbase --force-check-gpg --include="$1" "$2" "$tree" ${3:+"$3"} >&2
        cd "$tree"
        rm -rf var/cache/apt/archives/*.deb var/lib/apt/lists/*_* usr/share/{doc,info,locale,man}/* dev/*
        rm -f etc/hostname etc/resolv.conf
        tar --numeric-owner -c .
    ' bootstrap "$IMAGE_PACKAGES" "$IMAGE_RELEASE" "$mirror" 2>"$1/log" >"$1/base.tar" || {
        tail -n 5 "$1/log" >&2
        return 1
    }
    rm "$1/log"
}

ensure_images() {
    local wanted
    wanted="$IMAGE_RELEASE $(uname -m) $IMAGE_PACKAGES"
    if grep -qsxF "$wanted" "$IMAGES/stamp"; then return; fi

    say "Building the base image of the container tests in $IMAGES. debootstrap runs as root."
    replace_stamped "$IMAGES" "$wanted" bootstrap_into \
        "debootstrap failed. Check that it can be run as root and can reach a Debian mirror, then try again."
}
