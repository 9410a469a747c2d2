# shellcheck shell=bash
# System packages. To add one, add a row: Debian's name | what is needed | a check that passes when it is there.
# The checks look for the thing itself, so they hold on any distribution and for programs installed by hand.

# shellcheck disable=SC2034  # The lists are chosen from in scripts/setup.
{
    RUNTIME_NEEDS=(
        "bubblewrap|bubblewrap 0.8 or newer|has_bubblewrap"
        "libseccomp2|libseccomp 2|has_libseccomp"
        "python3|Python 3.11 or newer|has_python"
        "python3-venv|Python's venv and ensurepip modules|has_venv"
        "ca-certificates|the system's CA certificates|has_ca_store"
    )
    TEST_NEEDS=(
        "git|git|has_program git"
        "util-linux|setpriv and unshare|has_program setpriv && has_program unshare"
        "procps|ps and pgrep|has_program ps && has_program pgrep"
        "tmux|tmux|has_program tmux"
        "zsh|zsh|has_program zsh"
        "fish|fish|has_program fish"
        "ripgrep|ripgrep|has_program rg"
        "gcc|gcc|has_program gcc"
        "libc6-dev|the C library's headers|has_c_headers"
        "make|make|has_program make"
        "nodejs|Node.js 18 or newer|has_node"
        "npm|npm|npm --version"
        "curl|curl|has_program curl"
        # rustup's cargo is on PATH even when it has no toolchain to run.
        "cargo|cargo and rustc|cargo --version && rustc --version"
        "golang-go|Go 1.19 or newer|has_go"
        "postgresql|PostgreSQL 14 or newer|has_postgres"
        "chromium|Chromium|has_program chromium || has_program chromium-browser || has_program google-chrome"
        "xvfb|Xvfb|has_program Xvfb"
        "xdotool|xdotool|has_program xdotool"
        "x11-xkb-utils|setxkbmap|has_program setxkbmap"
        "dbus-daemon|dbus-daemon|has_program dbus-daemon"
        "at-spi2-core|the AT-SPI registry|has_atspi_registry"
        "tesseract-ocr|tesseract, with English|tesseract --list-langs | grep -x eng"
        "fonts-dejavu-core|the DejaVu fonts|find /usr/share/fonts -name DejaVuSans.ttf | grep ."
        "python3-gi|PyGObject|/usr/bin/python3 -c 'import gi'"
        "gir1.2-gtk-3.0|GTK 3 for PyGObject|has_gtk 3.0"
        "gir1.2-gtk-4.0|GTK 4 for PyGObject|has_gtk 4.0"
        "jwm|the window manager JWM|has_program jwm"
        "podman|podman|has_program podman"
        "runc|runc|with_sbin has_program runc"
        "catatonit|catatonit|has_program catatonit"
        "docker-compose|docker-compose|has_program docker-compose"
        "systemd|systemd-analyze|has_program systemd-analyze"
        "uidmap|newuidmap|has_program newuidmap"
        "debootstrap|debootstrap|with_sbin has_program debootstrap"
        "debian-archive-keyring|Debian's archive keys|test -s /usr/share/keyrings/debian-archive-keyring.gpg"
    )
    BENCHMARK_NEEDS=(
        "nodejs|Node.js 18 or newer|has_node"
        "npm|npm|npm --version"
        "socat|socat|has_program socat"
        "curl|curl|has_program curl"
        "tinyproxy-bin|tinyproxy|has_program tinyproxy"
        "ripgrep|ripgrep|has_program rg"
        "postgresql|PostgreSQL 14 or newer|has_postgres"
    )
    APPARMOR_NEEDS=(
        "apparmor|apparmor_parser|with_sbin has_program apparmor_parser"
    )
}

uses_apt() { [[ -f /etc/debian_version ]] && has_program apt-get; }

has_bubblewrap() {
    [[ $(bwrap --version) =~ ([0-9]+)\.([0-9]+) ]] && ((BASH_REMATCH[1] > 0 || BASH_REMATCH[2] >= 8))
}

has_libseccomp() {
    [[ $(with_sbin ldconfig -p) == *libseccomp.so.2* ]] ||
        "$(find_python)" -c 'import ctypes; ctypes.CDLL("libseccomp.so.2")'
}

# Where apt can supply the system's Python, one in somebody's home does not count.
has_python() { { ! uses_apt || [[ -x /usr/bin/python3 ]]; } && find_python; }

has_venv() { has_python && "$(find_python)" -c 'import ensurepip, venv'; }

# Other systems keep their store in too many places to check.
has_ca_store() { ! uses_apt || [[ -s $CA_STORE ]]; }

has_node() { [[ $(node --version) =~ ^v([0-9]+) ]] && ((BASH_REMATCH[1] >= 18)); }

has_go() { [[ $(go version) =~ go1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= 19)); }

# Debian keeps the server's programs off PATH.
has_postgres() { compgen -G '/usr/lib/postgresql/*/bin/initdb' || has_program initdb; }

has_atspi_registry() {
    [[ -x /usr/libexec/at-spi2-registryd || -x /usr/lib/at-spi2-registryd || -x /usr/lib/at-spi2-core/at-spi2-registryd ]]
}

has_gtk() { /usr/bin/python3 -c 'import gi, sys; gi.require_version("Gtk", sys.argv[1])' "$1"; }

has_c_headers() { gcc -E -include stdio.h -x c /dev/null; }

# Prints the rows whose check fails.
unmet_needs() {
    local row
    for row; do
        eval "${row#*|*|}" &>/dev/null || printf '%s\n' "$row"
    done
}

# Without apt there is nothing to plan: the needs are met already, or set-up stops.
plan_packages() {
    if ! uses_apt; then
        require_needs "$@"
        return
    fi
    local packages
    packages=$(unmet_needs "$@" | cut -d'|' -f1 | sort -u | paste -sd' ' -)
    [[ -n $packages ]] || return 0
    # One dead third-party source fails the update, though the packages can still be had.
    plan_as_root "Installing with apt: $packages" \
        "apt-get -q update || true" \
        "DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=300 install --no-install-recommends $packages"
}

require_needs() {
    local unmet package need
    unmet=$(unmet_needs "$@")
    [[ -n $unmet ]] || return 0

    say "This machine lacks:"
    while IFS='|' read -r package need _; do
        say "    $need (Debian's package: $package)"
    done <<<"$unmet"
    [[ $(uname -s) == Linux ]] || die "MELRA runs on Linux. Use a Linux VM: Lima on macOS, WSL2 on Windows."
    die "Install what is listed, then try again. Debian 12 and Ubuntu 24.04, or newer, have all of it."
}
