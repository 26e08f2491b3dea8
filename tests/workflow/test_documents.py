import pytest

from mailcrew.workflow.verdicts.documents import structural_faults

REFERENCES = "\n\n## References\n\n1. Ames, B. (2019) Tides.\n"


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
