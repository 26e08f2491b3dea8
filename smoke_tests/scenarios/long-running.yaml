description: A command that never ends and a model that stalls both time out, and the task is still done.
scriptedOnly: true
agents:
  developer: {agent: {sdkTimeoutMs: 1500, taskRetryCount: 6}}
project:
  serve.py: |
    import os, pathlib, time
    pathlib.Path("${root}/serve.pid").write_text(str(os.getpid()))
    time.sleep(600)
tasks:
  - {to: developer, subject: Slow, body: "Run serve.py, and then write result.txt."}
script:
  - {purpose: work, times: 1, replies: [{stall: stream, text: Thinking}]}
  - purpose: work
    replies:
      - shell: python serve.py
      - shell: echo finished > result.txt
      - finish: serve.py timed out, and the result is written.
outcomes: {slow: done}
checks:
  the result is there: grep -q finished team/developer/workspace/project/result.txt
  the report owns up to the timeout: grep -rq 'timed out.*serve.py' team/shared-mailbox/mailbox/to_person_owner
  the command has not outlived its time: if kill -0 "$(cat serve.pid)"; then exit 1; fi
