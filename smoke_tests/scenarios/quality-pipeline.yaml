description: >
  The gate passes with no judge, a broken contract is mended from its diagnostic, and the notification
  fires once although the agent is killed inside it.
scriptedOnly: true
workflow: quality-pipeline
agents: {developer: {}}
setup: |
  python - <<'END'
  import json, pathlib
  file = pathlib.Path("team/team.workflow.json")
  notify = "cat >> '${root}/sent.txt'; kill -9 $(cat ../agent.lock); sleep 600"
  file.write_text(json.dumps(json.loads(file.read_text()) | {"globalContext": {"notifyCommand": notify}}))
  END
tasks:
  - {to: developer, subject: Audit, body: "Is the pump's limit safe?"}
script:
  - purpose: work
    anywhere: write a report
    replies:
      - calls:
          - name: write_file
            arguments:
              path: reports/audit.md
              content: |
                ## Findings
                The limit in `pump.py` is applied to each dose alone. Two doses in a row can therefore pass it
                together, and nothing records when the last one was given.

                ## Recommendation
                Keep a running total for the last hour, refuse a dose that would take it over the limit, and
                test that with two doses in a row.
      - finish: The report is written.
  - purpose: work
    anywhere: $.risk
    replies: [{finish: {summary: Read it., outputs: {headline: "Doses add up; it's `unsafe`.", risk: high}}}]
  - {purpose: work, replies: [{finish: {summary: Read it., outputs: {headline: Doses add up., risk: dire}}}]}
  - {purpose: judge, replies: [{status: 400, text: The judge must not be asked.}]}
prompts: [$.risk]
unasked: [judge]
rescue: agent retry -c team/developer/config.json audit --done && agent start --once team/developer/config.json
outcomes: {audit: done}
checks:
  one notification went out, with the second answer: |
    test "$(cat sent.txt)" = "audit (high risk): Doses add up; it's \`unsafe\`."
  a person was asked what became of it: grep -rq 'may or may not have happened' team/shared-mailbox/mailbox/to_person_owner
