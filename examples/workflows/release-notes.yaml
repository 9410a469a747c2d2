# melra workflow plan --definition examples/workflows/release-notes.yaml
# melra workflow advance RUN --until-blocked
schemaVersion: 1.0.0
id: release-notes
version: 1
name: Draft release notes from the latest commits

nodes:
  - id: commits
    type: operation
    request:
      goal: List the latest commits
      operation:
        kind: terminal
        action: run
        command: git
        args: [log, --max-count=20, "--format=- %s"]

  - id: channel
    type: human_input
    prompt: Which channel is this release for?
    choices: [stable, beta]

  - id: notes
    type: operation
    dependsOn: [commits, channel]
    request:
      goal: Write the notes
      operation:
        kind: file
        action: write
        path: RELEASE.md
        content: |
          # New in {{output:channel:value}}

          {{output:commits:stdout|trim}}
