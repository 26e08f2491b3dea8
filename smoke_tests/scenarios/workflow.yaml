description: dev-qa-merge takes a task to the default branch. The scripted QA sends it back once.
workflow: dev-qa-merge
agents: {manager: {}, developer: {}, qa: {}}
config: {agent: {customInstructionsFile: ../commands.json}}
files:
  team/commands.json: {buildSystem: {testCommand: python -m unittest -q}}
project:
  .gitignore: "__pycache__/\n"
  shapes.py: "def square(side):\n    return side * side\n"
  test_shapes.py: |
    import unittest, shapes
    class Shapes(unittest.TestCase):
        def test_square(self):
            self.assertEqual(shapes.square(3), 9)
tasks:
  - {to: manager, subject: Cube, body: "Add cube(side), a cube's volume, to shapes.py, with a test."}
script:
  - purpose: work
    anywhere: has come back
    replies:
      - shell: "printf '    def test_cube(self):\\n        self.assertEqual(shapes.cube(2), 8)\\n' >> test_shapes.py"
      - finish: Added the test.
  - purpose: work
    anywhere: Carry out the task
    replies: [{shell: "printf 'def cube(side):\\n    return side**3\\n' >> shapes.py"}, {finish: Added cube.}]
  - purpose: work
    anywhere: "the change comes with a test: no"
    replies: [{finish: {summary: No test covers cube., verdict: reject}}]
  - {purpose: work, replies: [{finish: {summary: It is tested now., verdict: approve}}]}
prompts: [No test covers cube., "new tests fail without the change: yes"]
unasked: [evaluate]
outcomes: {cube: done}
checks:
  the default branch has the function and its test: |
    git clone -q project.git result && cd result
    python -c 'import shapes; assert shapes.cube(3) == 27'
    grep -q cube test*.py
  it came in by one merge: test "$(git -C project.git log --first-parent --format=%s trunk | xargs)" = 'Merge task/cube Begin'
  the task's branch is gone: test "$(git -C project.git branch --format='%(refname:short)')" = trunk
