name: MELRA gate
description: Run the base's checks on a change, in a sandbox, and write an unsigned attestation.

inputs:
  base:
    description: The commit that the change is for. Its melra-gate.toml is the one that counts.
    required: true
  path:
    description: The checkout of the change, within the workspace.
    default: "."
  merge:
    description: "`true` checks what merging the change into the base would give; `false`, the change alone."
    default: "true"
  allow-protected:
    description: Who lets this commit change protected paths, or why. Empty refuses such a change.
    default: ""
  hosts:
    description: More hosts that bootstraps may reach, such as a mirror, with spaces between.
    default: ""

outputs:
  result:
    description: passed, failed, invalidated or error.
    value: ${{ steps.gate.outputs.result }}
  reports:
    description: The folder with attestation.json, junit.xml, summary.md and receipts.jsonl.
    value: ${{ steps.gate.outputs.reports }}

# Inputs reach a script only as variables. Only the last step works in the checkout: a program that is
# started there, such as `python3 -m venv`, may load the change's code.
#
# Nothing is cached. Any job of the default branch can write the cache that this one would read, and what
# this one saved, those jobs would read.
runs:
  using: composite
  steps:
    - id: system
      name: Install bubblewrap, and let it make user namespaces
      shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: |
        sudo apt-get -q update || true
        sudo apt-get -qy install --no-install-recommends bubblewrap libseccomp2 python3-venv
        # Ubuntu 24.04 restricts them. This allows them to one copy of bwrap, and leaves the sysctl on.
        scripts/setup --apparmor

    - id: install
      name: Install MELRA from this action's own commit
      shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/melra.XXXXXX")
        deploy/install "$folder/program"
        echo "folder=$folder" >>"$GITHUB_OUTPUT"

    - id: gate
      name: Run the gate
      shell: bash
      working-directory: ${{ runner.temp }}
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
        BASE: ${{ inputs.base }}
        CHECKOUT: ${{ inputs.path }}
        MERGE: ${{ inputs.merge }}
        ALLOW_PROTECTED: ${{ inputs.allow-protected }}
        HOSTS: ${{ inputs.hosts }}
      run: |
        flags=(--unsigned "--base=$BASE" "--output=$FOLDER/reports")
        case $MERGE in
          true) flags+=(--merge) ;;
          false) ;;
          *) echo "The input merge must be true or false." >&2 && exit 1 ;;
        esac
        if [[ -n $ALLOW_PROTECTED ]]; then flags+=("--allow-protected=$ALLOW_PROTECTED"); fi
        read -ra hosts <<<"${HOSTS//$'\n'/ }"
        for host in "${hosts[@]}"; do flags+=("--host=$host"); done

        code=0
        MELRA_HOME=$FOLDER/home MELRA_WORKSPACE=$GITHUB_WORKSPACE/$CHECKOUT \
          "$FOLDER/program/bin/melra" gate run "${flags[@]}" >/dev/null || code=$?

        results=([0]=passed [2]=failed [3]=invalidated)
        printf 'result=%s\nreports=%s\n' "${results[code]:-error}" "$FOLDER/reports" >>"$GITHUB_OUTPUT"
        # GitHub drops a summary of more than 1 MiB.
        if [[ -f $FOLDER/reports/summary.md ]]; then
          head -c 1000000 "$FOLDER/reports/summary.md" >>"$GITHUB_STEP_SUMMARY"
        fi
        exit "$code"
