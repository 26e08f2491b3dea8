description: One agent plans a plain task, does it with its tools, and reports to the sender.
agents: {developer: {}}
tasks:
  - to: developer
    subject: Adder
    body: Write add.py with a function add(a, b) that returns the sum, and run it once to check it.
script:
  - {purpose: plan, replies: [{plan: [Write the function, Check the function]}]}
  - purpose: work
    when: "<item>\n1. Write the function"
    replies:
      - shell: "printf 'def add(a, b):\\n    return a + b\\n' > add.py"
      - finish: Wrote add.py.
  - purpose: work
    when: "<item>\n2. Check the function"
    replies: [{shell: cat add.py}, {finish: It returns the sum.}]
outcomes: {adder: done}
checks:
  the function adds: cd team/developer/workspace/project && python -c 'from add import add; assert add(2, 3) == 5'
  the sender has a report that names the file: grep -rq add.py team/shared-mailbox/mailbox/to_person_owner
  the task is archived: ls team/shared-mailbox/mailbox/to_team_developer/archive/*adder*
