# Keep this in another project than the one that it guards, or a merge request could rewrite it.
# docs/gate-ci.md has the settings and the runners that it needs. Both runners have `melra` on their PATH.

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"

gate:
  stage: test
  tags: [melra-gate]
  variables:
    GIT_STRATEGY: clone
    GIT_DEPTH: "0"
  script:
    - |
      # Whatever the change has put there must not pass for a report.
      rm -rf melra-reports
      # On a branch of their own, authors would choose the gate file. A failure, since retargeting keeps a pass.
      if [ "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" != "$CI_DEFAULT_BRANCH" ]; then
        echo "Only a merge request for $CI_DEFAULT_BRANCH is gated." >&2
        exit 1
      fi
      # The target's tip. CI_MERGE_REQUEST_DIFF_BASE_SHA is as old as the change's author likes.
      git fetch --no-tags --no-recurse-submodules origin \
        "+refs/heads/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME:refs/melra/base"
      # Outside the checkout, on no overlay, and shared with no other job.
      home=$(mktemp -d "$CI_BUILDS_DIR/melra.XXXXXX")
      code=0
      MELRA_HOME=$home MELRA_WORKSPACE=$CI_PROJECT_DIR \
        melra gate run --unsigned --merge --base refs/melra/base --output melra-reports >/dev/null || code=$?
      chmod -R u+rwX "$home" && rm -rf "$home"
      exit "$code"
  artifacts:
    when: always
    paths: [melra-reports/]
    reports:
      junit: melra-reports/junit.xml

sign:
  stage: test
  needs: [gate]
  # Whoever can write a job with this tag can read the key.
  tags: [melra-sign]
  variables:
    GIT_STRATEGY: none
  script:
    - melra gate sign melra-reports/attestation.json --key "$HOME/gate.pem" --head "$CI_COMMIT_SHA"
  artifacts:
    paths: [melra-reports/attestation.json]
