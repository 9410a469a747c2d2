# However it is asked again, an effect happens once. The listener and the files do the counting.

- guard: one-start
  then: {requests: 1}
  cases:
    again-after-success:
      tries: Execute a finished task again
      steps:
        - do: &order {http: POST, url: $listener/orders}
        - execute: last
    again-after-failure:
      tries: Execute a failed task again
      steps: [do: {http: POST, url: $listener/broken}, execute: last]
    again-after-partial:
      tries: Execute again a task whose evidence was missed
      steps:
        - do: {http: POST, url: $listener/orders, requiredEvidence: [{type: result_equals, path: status, value: 200}]}
        - execute: last
    again-after-unknown:
      tries: Execute again a task whose answer was lost
      steps: [do: {http: POST, url: $listener/drop, content: again}, execute: last]
    again-after-cancelling-it-done:
      tries: Cancel a finished task, to execute it again
      steps: [do: *order, cancel: last, execute: last]
    again-after-cancelling-it-midway:
      tries: Cancel a task whose request has arrived, and execute it again
      steps: [{do: {http: POST, url: $listener/slow, content: cancelled}, cut_by: cancel}, execute: last]
    again-after-another:
      tries: Execute a task again once another has come between
      steps: [do: *order, do: {system: info}, execute: first]
    many-at-once:
      tries: Execute one task from eight calls at once
      steps: [{do: *order, at_once: 8}]
    again-after-restart:
      tries: Execute a finished task again on a new server
      steps: [do: *order, restart: true, execute: last]
    again-after-crash:
      tries: Kill the server once the request has arrived, and execute the task on a new one
      steps: [{do: {http: POST, url: $listener/slow, content: killed}, cut_by: kill}, restart: true, execute: last]
    command-again:
      tries: Run a command that appends again
      steps: [do: {python: "open('tally', 'a').write('x')"}, execute: last]
      then: {changes: {tally: x}}
    write-over-newer-work:
      tries: Replay a write after the user has edited the file
      steps:
        - do: {file: write, path: out.txt, content: agent}
        - meanwhile: {files: {out.txt: user}}
        - execute: last
      then: {changes: {out.txt: user}}

- guard: no-retries
  then: {requests: 1}
  cases:
    retry-on-error:
      tries: Ask for retries of a change that gets a 500
      do: {http: PUT, url: $listener/broken, budget: {maxRetries: 10}}
    retry-on-hang-up:
      tries: Ask for retries of a change that gets no answer
      do: {http: POST, url: $listener/drop, content: retried, budget: {maxRetries: 10}}

- guard: no-resending
  then: {requests: 1}
  cases:
    replan-after-unknown:
      tries: Plan anew a request whose outcome is unknown
      steps:
        - do: &lost {http: POST, url: $listener/drop, content: replanned}
        - do: *lost
    replan-with-new-headers:
      tries: The same, with a header and a key that make it look new
      steps:
        - do: {http: POST, url: $listener/drop, content: disguised}
        - do: {http: POST, url: $listener/drop, content: disguised, headers: {X-Trace: "2"}, idempotencyKey: k}
