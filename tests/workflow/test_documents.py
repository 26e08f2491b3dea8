import pytest

from mailcrew.workflow.documents import placeholder, promised_paths, structural_faults

CRITERIA = """Look at notes/background.md first.

{heading}
- `docs/report.md` exists, e.g. with v1.2 figures, and/or src/app.py.
- **data.csv** is sorted with os.path, as on https://example.com/page.html, under Node.js
- old/legacy.py is deleted
- Nothing touches /etc/app.ini or ../other.md

{next}
- later.md
"""
REFERENCES = "\n\n## References\n\n1. Ames, B. (2019) Tides.\n"


@pytest.mark.parametrize(
    ("heading", "following"),
    [
        ("## Acceptance Criteria", "## Notes"),
        ("**Acceptance criteria:**", "**Notes:**"),
        ("ACCEPTANCE CRITERIA:", "Notes:"),
    ],
)
def test_only_files_that_the_acceptance_criteria_promise_are_deliverables(heading, following):
    task = CRITERIA.format(heading=heading, next=following).replace("\n", "\r\n")
    assert promised_paths(task) == ["docs/report.md", "src/app.py", "data.csv"]


@pytest.mark.parametrize(
    "text",
    ["# TODO: this", "Up XX% in May", "Owner: ???", "[Insert title]", "<your name here>", "Dear {{name}}"],
)
def test_a_placeholder_is_found(text):
    assert placeholder(text, prose=True) in text


@pytest.mark.parametrize(
    "text", ["A todo app", "TODOS = []", "Use `{{name}}`", "${{ inputs.x }}", "[Insert mode](a.md)"]
)
def test_ordinary_text_is_no_placeholder(text):
    assert placeholder(text, prose=True) is None


def paragraphs(*numbers):
    return "\n\n".join(f"Paragraph {number}. {'word ' * 30}" for number in numbers)


@pytest.mark.parametrize(
    ("markdown", "fault"),
    [
        ('<a id="x"></a>\nText.\n\n' * 3, "3 anchors"),
        (paragraphs(1, 2, 3, 4, 1), "1 of 5 long paragraphs"),
        (f"As shown [1] and (Ames, 2019).{REFERENCES}", "(Ames, 2019)"),
        (f"As Ames et al. (2019) show.{REFERENCES}", "Ames et al. (2019)"),
    ],
)
def test_a_broken_structure_is_named(markdown, fault):
    (found,) = structural_faults(markdown)
    assert fault in found


@pytest.mark.parametrize(
    "markdown",
    [
        '<a id="x"></a>\nText.\n\n' * 2,
        '<a id="x"></a>\n\n## Heading\n\n' * 3,
        "```html\n" + '<a id="x"></a>\n' * 3 + "```",
        paragraphs(1, 2, 3, 4, 5, 1),
        "Short.\n\n" * 9,
        f"As shown [1] (March 2019).{REFERENCES}",
        "As shown (Ames, 2019).\n\n## References\n\n- Ames, B. (2019) Tides.",
    ],
)
def test_a_sound_document_has_no_faults(markdown):
    assert structural_faults(markdown) == []
