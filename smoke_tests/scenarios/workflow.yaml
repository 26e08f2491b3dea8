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
  - {purpose: work, times: 1, replies: [{finish: "Not approved: cube has no test."}]}
  - {purpose: work, replies: [{finish: Approved.}]}
  - {purpose: evaluate, anywhere: "Not approved: cube has no test.", times: 1, replies: ["false"]}
prompts: ["The last rejection: "]
outcomes: {cube: done}
checks:
  the default branch has the function and its test: |
    git clone -q project.git result && cd result
    python -c 'import shapes; assert shapes.cube(3) == 27'
    grep -q cube test*.py
  it came in by one merge: test "$(git -C project.git log --first-parent --format=%s trunk | xargs)" = 'Merge task/cube Begin'
