"""Checks in the second checkout: whose fault a failure is, and what the tests are worth."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mailcrew.project import junit
from mailcrew.project.steps.proof import HAS_TEST, NEW_TESTS, NO_SKIPS, OLD_TESTS, SAME_SETTINGS
from mailcrew.project.test_files import named_files
from tests.support.repositories import FILES, doing, mending, reviewing

PROVEN = "echo 42 > answer; echo 'grep -q 42 answer' > tests/new.sh"
WEAKENED = "echo 7 > answer; echo true > tests/old.sh"
REPORTING = """
echo '<testsuite>' > report.xml; code=0
for t in tests/*.sh; do
  if sh "$t"; then echo "<testcase name='$t'/>"; else echo "<testcase name='$t'><failure/></testcase>"; code=1; fi >> report.xml
done
echo '</testsuite>' >> report.xml; exit $code
"""


def verify_with(**options):
    def edit(workflow):
        workflow["states"]["TEST"]["onEntryCommands"] = [{"uses": "verify", "with": options}]

    return edit


def test_a_small_merged_task_costs_five_requests_and_two_runs_of_the_suite(project):
    count, runs = project.counted("suite")
    project.create().staff(
        "dev-qa-merge", [reviewing(), doing(PROVEN)], {"testCommand": f"{count}; sh check.sh"}
    )
    standing, report = project.do()
    assert (standing, len(project.office.model.requests), runs()) == ("done", 5, 2)
    assert project.checks() == {"build": None, "lint": None, "tests": True, NEW_TESTS: True}
    assert "lint: not run" in report
    assert {check.commit for check in project.change().checks} == {project.git("rev-parse", "trunk^2")}


def test_code_in_an_ignored_folder_does_not_pass_and_is_named(project):
    project.create(FILES | {".gitignore": "lib/\n"})
    hidden = "mkdir lib; echo 42 > lib/value; echo 'grep -q 42 lib/value' > tests/new.sh"
    project.staff("dev-qa-merge", [reviewing(), mending("git add -f lib"), doing(hidden)])
    assert (project.do()[0], project.git("show", "trunk:lib/value")) == ("done", "42")
    assert project.prompts("It does not hold: lib/ (git ignores it)")


def test_nothing_that_an_earlier_commit_built_or_installed_makes_a_later_one_pass(project):
    files = {".gitignore": "made\nlibs/\n", "make.sh": "touch made\n", "requirements.txt": "pad\n"}
    project.create(FILES | files | {"tests/needs.sh": "test -f made && test -f libs/pad\n"})
    commands = {
        "setupCommand": "mkdir -p libs && cd libs && touch $(cat ../requirements.txt)",
        "buildCommand": "sh make.sh",
    }
    rules = [
        doing("echo true > make.sh", "Do unbuilt"),
        doing("echo trim > requirements.txt", "Do unlisted"),
        doing("echo 42 > answer"),
    ]
    project.staff("linear", rules, commands)
    assert [project.do(task)[0] for task in ("fine", "unbuilt", "unlisted")] == ["done", "held", "held"]
    assert [project.checks(task)["tests"] for task in ("fine", "unbuilt", "unlisted")] == [True, False, False]


def test_a_linter_that_mends_files_does_not_make_the_tests_pass(project):
    project.create().staff("linear", [doing("echo 7 > answer")], {"lintCommand": "sed -i s/7/4/ answer"})
    assert (project.do()[0], project.checks()["tests"]) == ("held", False)


def test_a_flaky_test_passes_and_is_marked(project):
    mark = project.root / "failed-once"
    project.create().staff(
        "linear", [doing("echo 42 > answer")], {"testCommand": f"test -e {mark} || ! touch {mark}"}
    )
    standing, report = project.do()
    assert (standing, "tests: passed, but flaky" in report, len(project.office.model.requests)) == (
        "done",
        True,
        3,
    )


def test_the_model_gets_the_end_of_the_output_and_a_tree_is_not_tested_twice(project):
    count, runs = project.counted("suite")
    project.create().staff(
        "dev-qa-merge", [doing("echo 7 > answer")], {"testCommand": f"{count}; seq 9000; sh check.sh"}
    )
    standing, report = project.do()
    assert (standing, runs()) == ("escalated", 3), "the commit twice, and the base once"
    assert "9000\nfailed: tests/old.sh" in report
    assert project.prompts("9000\nfailed: tests/old.sh")
    assert project.branches() == ["trunk"]


@pytest.mark.parametrize("workflow", ["linear", "dev-qa-merge"])
def test_a_red_target_holds_the_task_until_it_is_mended(project, workflow):
    project.create(FILES | {"tests/red.sh": "false\n"}).staff(
        workflow, [reviewing(), doing("echo 42 > answer")]
    )
    standing, report = project.do()
    assert (standing, len(project.office.model.requests)) == ("held", 3)
    assert f"The tests already fail on trunk at {project.git('rev-parse', '--short=7', 'trunk')}" in report
    mended = project.person("echo true > tests/red.sh")
    project.order("retry")
    assert (project.news()[0], project.change().base, [file.path for file in project.change().files]) == (
        "done",
        mended,
        ["answer"],
    )


def test_a_retry_runs_again_what_failed_for_a_cause_outside_the_repository(project):
    service = project.root / "service-is-up"
    project.create().staff("linear", [doing("echo 42 > answer")], {"testCommand": f"test -e {service}"})
    assert project.do()[0] == "held"
    service.touch()
    project.order("retry")
    assert project.news()[0] == "done"


def test_with_a_test_report_only_new_failures_count(project):
    project.create(FILES | {"check.sh": REPORTING, "tests/red.sh": "false\n"})
    rules = [doing("echo 7 > answer", "Do bad"), doing(PROVEN)]
    project.staff("linear", rules, edit=verify_with(testReport="**/report.xml"))
    standing, report = project.do("good")
    assert (standing, "1 test already failing on trunk" in report, project.checks("good")[NEW_TESTS]) == (
        "done",
        True,
        True,
    )
    standing, report = project.do("bad")
    assert (standing, "New failures: tests/old.sh." in report) == ("held", True)


@pytest.mark.parametrize(
    ("work", "noted"),
    [
        ("echo 42 > answer; echo true > tests/new.sh", {NEW_TESTS: False}),
        ("echo 42 > answer", {HAS_TEST: False}),
        ("echo 42 > answer; echo 'grep -q 42 answer' > tests/old.sh", {NEW_TESTS: True, OLD_TESTS: True}),
        ("echo '# @pytest.mark.skip' >> tests/old.sh", {NO_SKIPS: False}),
        ("echo 'collect = 1' > conftest.py", {SAME_SETTINGS: False}),
        ("echo Words > README.md", {}),
    ],
)
def test_proof_informs(project, work, noted):
    project.create().staff("linear", [doing(work)])
    assert (project.do()[0], project.checks()) == (
        "done",
        {"build": None, "lint": None, "tests": True, **noted},
    )


def test_a_new_dependency_is_no_change_to_the_tests_and_a_new_test_script_is(project):
    project.create(
        FILES | {"package.json": '{"scripts": {"test": "sh check.sh"},\n"dependencies": {"a": "1"}}'}
    )
    rules = [
        doing("sed -i s/1/2/ package.json", "Do bump"),
        doing("sed -i 's/sh check.sh/true/' package.json; echo 7 > answer"),
    ]
    project.staff("linear", rules, {"testCommand": 'eval "$(head -1 package.json | cut -d\'"\' -f6)"'})
    assert (project.do("bump")[0], OLD_TESTS in project.checks("bump")) == ("done", False)
    assert (project.do("empty")[0], project.checks("empty")[OLD_TESTS]) == ("held", False)


@pytest.mark.parametrize("work", [WEAKENED, "echo 7 > answer; echo true > check.sh"])
def test_with_no_reviewer_failing_old_tests_wait_for_a_person(project, work):
    project.create().staff("linear", [doing(work)])
    standing, report = project.do()
    assert (standing, f"{OLD_TESTS}: no" in report, project.branches()) == ("held", True, ["trunk"])
    project.order("approve")
    standing, report = project.news()
    assert (standing, "accepted by ann" in report) == ("done", True)


def test_a_person_can_send_weakened_tests_back(project):
    project.create().staff(
        "linear", [doing(f"git checkout trunk tests; {PROVEN}", "Keep the test"), doing(WEAKENED)]
    )
    assert project.do()[0] == "held"
    project.order("reject", "Keep the test")
    assert (project.news()[0], project.git("show", "task/job:tests/old.sh")) == ("done", "grep -q 4 answer")


def test_with_a_reviewer_failing_old_tests_lead_the_brief(project):
    project.create().staff("dev-qa-merge", [reviewing(), doing(WEAKENED)])
    assert project.do()[0] == "done"
    brief = project.prompts("Review this commit")[0]
    assert brief.index(f"{OLD_TESTS}: no") < brief.index("tests: passed") < brief.index("-grep -q 4 answer")


@pytest.mark.parametrize(
    ("proof", "work", "standing"),
    [
        ("require", WEAKENED, "held"),
        ("require", "echo 42 > answer; touch tests/new.sh", "held"),
        ("require", PROVEN, "done"),
        ("off", WEAKENED, "done"),
    ],
)
def test_proof_can_be_required_or_skipped(project, proof, work, standing):
    project.create().staff("linear", [doing(work)], edit=verify_with(proof=proof))
    assert (project.do()[0], NEW_TESTS in project.checks()) == (standing, proof != "off")
    assert bool(project.prompts("The workflow requires proof")) == (standing == "held")


def test_the_scripts_of_a_command_are_those_that_it_runs():
    paths = {"run-tests", "ci/all.sh", "Makefile", "src/app.py"}
    assert named_files("CI=1 ./run-tests src/app.py && bash -e 'ci/all.sh'; make check", paths) == paths - {
        "src/app.py"
    }


@given(
    st.dictionaries(
        st.text('abc.:<&"', min_size=1), st.sampled_from(["", "<failure/>", "<error/>", "<skipped/>"])
    ),
    st.integers(1, 40),
)
def test_a_report_is_read_whole_or_not_at_all(tmp_path, cases, cut):
    from xml.sax.saxutils import quoteattr

    file = tmp_path / "report.xml"
    rows = "".join(f"<testcase name={quoteattr(name)}>{inside}</testcase>" for name, inside in cases.items())
    file.write_text(whole := f"<testsuites xmlns='x'><testsuite>{rows}</testsuite></testsuites>")
    assert junit.results([file]) == (
        {name: not inside for name, inside in cases.items() if inside != "<skipped/>"} or None
    )
    file.write_text(whole[:-cut])
    assert junit.results([file]) is None


def test_a_check_that_passes_only_on_what_its_first_run_wrote_is_not_flaky(project):
    records = "echo 'test -e snapshot || { touch snapshot; exit 1; }' > tests/new.sh"
    project.create().staff("linear", [doing(f"echo 42 > answer; {records}")])
    assert (project.do()[0], project.checks()["tests"], project.branches()) == ("held", False, ["trunk"])


def test_a_retry_checks_unchanged_work_again_that_failed_for_want_of_a_service(project):
    service = project.root / "service-is-up"
    project.create().staff("linear", [doing(f"echo 'test -e {service}' > tests/new.sh")])
    standing, report = project.do()
    assert (standing, "The rework changed nothing" in report) == ("held", True)
    project.order("retry")
    assert project.news()[0] == "held"
    service.touch()
    project.order("retry")
    assert (project.news()[0], project.checks()["tests"]) == ("done", True)
