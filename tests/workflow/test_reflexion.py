from mailcrew.records.run import Failure
from mailcrew.workflow.reports.reflexion import note


def test_a_note_has_the_reason_and_both_ends_of_the_output():
    text = note(Failure(phase="exit", reason="`make` exited 2", output=f"\x1b[31mfirst{'x' * 9000}last"))
    assert text.startswith("`make` exited 2\n\nOutput:\n```\nfirst")
    assert text.endswith("last\n```")
    assert text.count("x") < 2010


def test_an_error_page_becomes_a_line():
    page = f"<!DOCTYPE html><html><head><title>502 Bad\nGateway</title></head>{'<p>noise</p>' * 900}</html>"
    assert note(Failure(phase="work", reason=f"HTTP 502: {page} (twice)")) == (
        "HTTP 502: [an HTML page: 502 Bad Gateway] (twice)"
    )


def test_a_mention_of_html_is_kept():
    assert note(Failure(phase="score", reason="The <html> tag has no lang")) == "The <html> tag has no lang"
