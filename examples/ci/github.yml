# Copy this to .github/workflows/gate.yml on the default branch. docs/gate-ci.md has the settings that it needs.
# Replace OWNER/melra with a repository that holds MELRA, and the zeros with a commit of it that you trust.
name: gate

on:
  # GitHub reads this file from the default branch. Under pull_request it would read the change's copy,
  # which could upload any attestation that it liked.
  pull_request_target:
    branches: [main]
    types: [opened, reopened, synchronize, edited, labeled]

permissions: {}

concurrency:
  group: gate-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  # It has no `if`, because a job that is skipped satisfies a required check.
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      # The label names the whole commit, so it says nothing of one pushed later, or a moment earlier.
      - id: override
        name: See whether a maintainer has just allowed this commit to change protected paths
        shell: bash
        env:
          MAINTAINERS: first-login second-login
          ACTION: ${{ github.event.action }}
          LABEL: ${{ github.event.label.name }}
          SENDER: ${{ github.event.sender.login }}
          HEAD: ${{ github.event.pull_request.head.sha }}
        run: |
          if [[ $ACTION == labeled && $LABEL == "gate:$HEAD" && " $MAINTAINERS " == *" $SENDER "* ]]; then
            echo "reason=$SENDER, by the label $LABEL" >>"$GITHUB_OUTPUT"
          fi

      # Set up toolchains here, before the checkout, with their caches off.

      # Add no step after this that runs, builds or installs anything of the change. Only the gate may.
      - uses: actions/checkout@9c091bb21b7c1c1d1991bb908d89e4e9dddfe3e0 # v7.0.0
        with:
          ref: ${{ github.event.pull_request.head.sha }}
          path: change
          fetch-depth: 0
          persist-credentials: false
          allow-unsafe-pr-checkout: true

      - id: gate
        uses: OWNER/melra/.github/actions/gate@0000000000000000000000000000000000000000
        with:
          path: change
          base: ${{ github.event.pull_request.base.sha }}
          allow-protected: ${{ steps.override.outputs.reason }}

      - if: ${{ !cancelled() && steps.gate.outputs.reports != '' }}
        uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: gate-reports
          path: ${{ steps.gate.outputs.reports }}
          overwrite: true

  sign:
    needs: gate
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    # Limit it to the default branch. The key is a secret of this environment, not of the repository.
    environment: gate-signing
    steps:
      # With no run-id, only from this run.
      - uses: actions/download-artifact@d3f86a106a0bac45b974a628896c90dbdf5c8093 # v4.3.0
        with:
          name: gate-reports
          path: reports

      - uses: OWNER/melra/.github/actions/gate-sign@0000000000000000000000000000000000000000
        with:
          attestation: reports/attestation.json
          key: ${{ secrets.MELRA_GATE_KEY }}
          head: ${{ github.event.pull_request.head.sha }}
          base: ${{ github.event.pull_request.base.sha }}

      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: gate-attestation
          path: reports/attestation.json
          overwrite: true
