name: MELRA gate, signing
description: Sign a gate's attestation in place. Use it in a job that checks out nothing.

inputs:
  attestation:
    description: The file, from a job of this same run.
    required: true
  key:
    description: An Ed25519 private key in PEM, from a secret of a protected environment.
    required: true
  head:
    description: The full id of the commit that it must be for.
    required: true
  base:
    description: The full id of the base that it must be for.
    required: true

runs:
  using: composite
  steps:
    - id: system
      name: Install Python's venv module
      shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: |
        if ! /usr/bin/python3 -Ic 'import ensurepip'; then
          sudo apt-get -q update || true
          sudo apt-get -qy install --no-install-recommends python3-venv
        fi

    - id: install
      name: Install MELRA from this action's own commit
      shell: bash
      working-directory: ${{ github.action_path }}/../../..
      run: |
        folder=$(mktemp -d "$RUNNER_TEMP/melra.XXXXXX")
        deploy/install "$folder/program"
        echo "folder=$folder" >>"$GITHUB_OUTPUT"

    - id: sign
      name: Sign
      shell: bash
      env:
        FOLDER: ${{ steps.install.outputs.folder }}
        ATTESTATION: ${{ inputs.attestation }}
        MELRA_GATE_KEY: ${{ inputs.key }}
        HEAD: ${{ inputs.head }}
        BASE: ${{ inputs.base }}
      run: |
        "$FOLDER/program/bin/melra" gate sign "--head=$HEAD" "--base=$BASE" -- "$ATTESTATION"
