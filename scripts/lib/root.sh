# shellcheck shell=bash
# Steps that need root are gathered first, so that they are announced, and asked for, only once.

root_reasons=()
root_commands=()

plan_as_root() {
    root_reasons+=("$1")
    shift
    root_commands+=("$@")
}

has_root_plan() { ((${#root_commands[@]})); }

run_root_plan() {
    say "${root_reasons[@]}"

    local script
    script=$(printf '%s\n' "${root_commands[@]}")
    if ((EUID == 0)); then
        with_sbin bash -ec "$script" >&2
    elif has_program sudo && sudo true; then
        sudo bash -ec "$script" >&2
    else
        die "" "That needs root, and sudo cannot be used. Ask an administrator to run this as root, then try again:" \
            "" "${root_commands[@]/#/    }"
    fi || die "Set-up stopped at the error above. It was running, as root:" "${root_commands[@]/#/    }"
}
