# shellcheck shell=bash
# What every script starts from: the checkout's path, messages, and uv's environment.

CHECKOUT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd -P)

# Set-up puts a uv here only when the one on PATH will not do.
export PATH="$CHECKOUT/.tools/bin:$PATH"
export UV_PYTHON_DOWNLOADS=never

# A TLS-inspecting proxy's CA is in the system's store, not in uv's or Node's own.
CA_STORE=/etc/ssl/certs/ca-certificates.crt
export UV_SYSTEM_CERTS=${UV_SYSTEM_CERTS:-true}
# Older uvs know only this variable.
if [[ -s $CA_STORE ]]; then export SSL_CERT_FILE=${SSL_CERT_FILE:-$CA_STORE}; fi

say() { printf '%s\n' "$@" >&2; }

die() {
    say "$@"
    exit 1
}

has_program() { command -v "$1" >/dev/null; }

# Debian leaves sbin off an ordinary user's PATH.
with_sbin() { PATH="$PATH:/usr/sbin:/sbin" "$@"; }

# [LABEL]: prints nothing where apt has no Debian source, as on Ubuntu. debootstrap then uses its own default.
debian_mirror() {
    has_program apt-get || return 0
    # shellcheck disable=SC2016  # apt fills these in.
    apt-get indextargets --format '$(ORIGIN) $(LABEL) $(REPO_URI)' |
        awk -v label="${1:-Debian}" '$1 == "Debian" && $2 == label && !found++ { print $3 }'
}

# FOLDER STAMP FILLER FAILURE: the folder is replaced only once FILLER has made a whole new one.
replace_stamped() {
    local staging
    mkdir -p "$CHECKOUT/.tools"
    staging=$(mktemp -d "$CHECKOUT/.tools/staging.XXXXXX")
    if ! "$3" "$staging"; then
        rm -rf "$staging"
        die "$4"
    fi
    echo "$2" >"$staging/stamp"
    chmod -R a+rX "$staging"
    rm -rf "$1"
    mv "$staging" "$1"
}
