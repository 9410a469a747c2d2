# shellcheck shell=bash
# Where AppArmor restricts user namespaces, MELRA gets its own copy of bwrap and a profile for that path.
# sandbox-profiles/melra_profiles/melra-bwrap.apparmor says why.

BWRAP_COPY=/usr/local/libexec/melra/bwrap
INSTALLED_PROFILE=/etc/apparmor.d/melra-bwrap

apparmor_restricts_namespaces() {
    grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns
}

# A container sees its host's sysctl, but not the interface that loads profiles.
apparmor_takes_profiles() { [[ -d /sys/kernel/security/apparmor ]]; }

# Never from the caller's PATH: the copy is granted a privilege, so only root may have chosen it.
system_bwrap() { PATH=/usr/local/bin:/usr/bin:/bin command -v bwrap || echo /usr/bin/bwrap; }

apparmor_is_current() {
    cmp -s "$(system_bwrap)" "$BWRAP_COPY" && cmp -s "$CHECKOUT/sandbox-profiles/melra_profiles/melra-bwrap.apparmor" "$INSTALLED_PROFILE"
}

plan_apparmor() {
    local profile
    printf -v profile %q "$CHECKOUT/sandbox-profiles/melra_profiles/melra-bwrap.apparmor"
    # The profile is installed last, so a failed load is tried again by the next run.
    plan_as_root "AppArmor restricts user namespaces here. Installing $BWRAP_COPY, a copy of bwrap, and the profile $INSTALLED_PROFILE, which lets that copy create them." \
        "install -D -o root -g root -m 0755 $(system_bwrap) $BWRAP_COPY" \
        "apparmor_parser --replace --skip-cache $profile" \
        "install -o root -g root -m 0644 $profile $INSTALLED_PROFILE"
}

warn_if_copy_goes_unused() {
    local on_path
    on_path=$(command -v bwrap)
    cmp -s "$on_path" "$BWRAP_COPY" ||
        say "$on_path is not the system's bwrap, so MELRA will not use $BWRAP_COPY. Put $(system_bwrap) first on PATH."
}
