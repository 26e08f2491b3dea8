description: An agent builds on a cloned repository in separate commits, and leaves it clean.
agents: {developer: {}}
project: {README.md: "# Tides\n"}
setup: git clone -q project.git team/developer/workspace/project && cd team/developer/workspace/project &&
  git config user.name Developer && git config user.email developer@example.invalid && git config commit.gpgSign false
tasks:
  - to: developer
    subject: Two commits
    body: Commit a file high.txt that holds "high tide". Then, in a second commit, add low.txt with "low tide".
script:
  - {purpose: plan, replies: [{plan: [High, Low]}]}
  - purpose: work
    when: "<item>\n1. High"
    replies:
      - shell: echo high tide > high.txt && git add high.txt && git commit -qm 'Add the high tide'
      - finish: Committed.
  - purpose: work
    replies:
      - shell: echo low tide > low.txt && git add low.txt && git commit -qm 'Add the low tide'
      - finish: Committed.
outcomes: {two-commits: done}
checks:
  each file has its own commit, in order: |
    cd team/developer/workspace/project
    test "$(git log --reverse --format= --name-only origin/trunk..HEAD | xargs)" = 'high.txt low.txt'
    test "$(git rev-list --count origin/trunk..HEAD)" = 2
  the tree is clean: test -z "$(git -C team/developer/workspace/project status --porcelain)"
  the report lists what was committed: grep -rq 'low.txt (added' team/shared-mailbox/mailbox/to_person_owner
