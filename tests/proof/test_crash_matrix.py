"""A seeded sample of the crash matrix. `scripts/crash-matrix` runs all of it."""

import pytest

from tests.proof.matrix import Matrix

# Besides the sample, the points at which the order of two writes matters most.
CASES = {
    "rework": (3, ["/copilot-instructions.md", "project/notes.txt", "to_lead_manager/priority #1"]),
    "mail": (4, ["fsync ../post/mailbox/to_qa_qa/normal", "rename workspace/runs/001/run.json #5"]),
    "cancel": (2, ["rename workspace/runs/001/run.json #1"]),
    "inherited": (2, ["rename workspace/runs/.live/000", "rename workspace/notebook.json #1"]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kill_at_a_write_loses_nothing_and_repeats_no_committed_step(name, tmp_path, crew, launcher):
    matrix, (size, wanted) = Matrix(name, tmp_path, crew.model, launcher), CASES[name]
    assert matrix.expected["live"] == matrix.expected["unread"] == []
    assert matrix.expected["runs"][-1][4] == ("cancelled" if name == "cancel" else "done")
    for text in wanted:
        assert matrix.kill_at(*next(point for point in matrix.points if text in point[1]))
    reached = [matrix.kill_at(*point) for point in matrix.sample(size, seed=1)]
    assert any(reached)


def test_the_matrix_notices_a_step_that_is_repeated(tmp_path, crew, launcher):
    matrix = Matrix("mail", tmp_path, crew.model, launcher)
    (tmp_path / "2" / "journal").write_text(matrix.scenario.journal.read_text() + "Count|shell\n")
    with pytest.raises(AssertionError, match=r"repeated: Count\|shell"):
        matrix.kill_at(*next(point for point in matrix.points if point[0] == 2 and "INSERT" in point[1]))
