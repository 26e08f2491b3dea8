description: A manager splits a task between two agents, and tells the sender when both have reported.
agents:
  manager: {agent: {wipLimit: 2}}
  developer: {}
  researcher: {}
tasks:
  - to: manager
    subject: Launch
    body: Have the developer write version.txt, holding 1.0. Have the researcher write notes.txt about it.
script:
  - {purpose: plan, anywhere: You are a manager. Split, replies: [{plan: [For the developer, For the researcher]}]}
  - purpose: work
    when: "<item>\n1. For the developer"
    replies:
      - calls:
          - name: send_message
            arguments: {toHostname: team, toRole: developer, subject: Version, content: Put 1.0 in a file.}
      - finish: Delegated.
  - purpose: work
    when: "<item>\n2. For the researcher"
    replies:
      - calls:
          - name: send_message
            arguments: {toHostname: team, toRole: researcher, subject: Notes, content: Take some notes.}
      - finish: Delegated.
  - {purpose: work, anywhere: Put 1.0 in a file., replies: [{shell: echo 1.0 > version.txt}, {finish: Written.}]}
  - {purpose: work, anywhere: Take some notes., replies: [{shell: echo First. > notes.txt}, {finish: Written.}]}
outcomes: {launch: done}
checks:
  the developer did its part: grep -q 1.0 team/developer/workspace/project/version.txt
  the researcher did its part: test -s team/researcher/workspace/project/notes.txt
  the manager did neither: test ! -e team/manager/workspace/project/version.txt
  the sender has one report, which names both: |
    cd team/shared-mailbox/mailbox/to_person_owner/normal
    test "$(ls | wc -l)" -eq 1
    grep -q team_developer *.md
    grep -q team_researcher *.md
