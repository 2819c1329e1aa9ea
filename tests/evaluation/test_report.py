"""The report, in a real browser."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from handrail.evaluation.report import mistakes
from tests.evaluating import CALLS, QUESTIONS, job_fixture, records, rows, write_lines  # noqa: F401

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b></div></script>{{ 1 + 1 }}"


@pytest.fixture
def visit(browser):
    """Opens r.html, which must load nothing else and raise no error."""
    page, faults, addresses = browser.new_page(), [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: addresses.append(request.url))

    def open_report():
        page.goto(Path("r.html").resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert (faults, len(addresses)) == ([], 1)


def test_scores_charts_and_wrong_answers_are_shown_and_can_be_filtered(job, visit):
    job.scored("--report r.html")
    page = visit()
    expect(page.locator(".tiles b")).to_have_text(["0.600", "0.615", "0.133", "0.533", "10.0 s"])
    row = page.locator(".accuracy tbody tr", has_text="refund.amount")
    chart, point = row.locator("svg").bounding_box(), row.locator(".point").bounding_box()
    assert (point["x"] + point["width"] / 2 - chart["x"]) / chart["width"] == pytest.approx(0.4, abs=0.01)
    expect(page.locator(".matrix").first.locator("tbody td")).to_have_text(["", "2", "", "3"])
    expect(page.locator("article .text")).to_have_text(["Call 1.", "Call 2.", "Call 3."])
    expect(page.locator("#shown")).to_have_text("6 shown")
    page.get_by_label("Field").select_option(label="refund.amount")
    page.get_by_label("Kind").select_option("missed")
    expect(page.locator("article:visible .text")).to_have_text(["Call 2."])
    expect(page.locator("article tbody tr:visible > *")).to_have_text(
        ["refund.amount", "null", "30", "missed"]
    )
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_comparison_with_thresholds(job, visit):
    job.write([(gold, (*answer, 0.9)) for gold, answer in CALLS * 12])
    write_lines("good.jsonl", rows([(gold, (*gold, 0.9)) for gold, _ in CALLS * 12]))
    job.scored("--answers good.jsonl --precision 0.95 --report r.html")
    page = visit()
    expect(page.locator("#runs .better")).to_contain_text("+0.400")
    expect(page.locator(".thresholds").first).to_contain_text("Not right often enough")
    expect(page.locator(".thresholds tfoot").last).to_contain_text("1.000")
    page.locator("select[name=run]").select_option("2")
    expect(page.locator("#shown")).to_have_text("0 shown")


def test_users_text_stays_text(job, visit):
    Path("q.json").write_text(json.dumps([{"id": MARKUP, "prompt": "Which?", "choice": [MARKUP, "b"]}]))
    gold = {MARKUP: "b", "<i>": 1}
    write_lines("in.jsonl", [{"id": MARKUP, "transcript": f"{MARKUP} é\n😀", "gold": gold}])
    write_lines("out.jsonl", [{"id": MARKUP, "answers": [{"id": MARKUP, "value": MARKUP, "error": None}]}])
    job.scored("--report r.html")
    page = visit()
    assert page.locator("article .text").text_content() == f"{MARKUP} é\n😀"
    assert json.loads(page.locator("article .value").first.text_content()) == MARKUP
    expect(page.locator("#warnings")).to_contain_text("<i>")
    assert (page.locator("img, i").count(), page.title()) == (0, "Evaluation of in.jsonl")


def test_a_full_page_says_what_it_leaves_out(job, visit, monkeypatch):
    monkeypatch.setattr(mistakes, "MAX_ANSWERS", 2)
    monkeypatch.setattr(mistakes, "MAX_TEXT_CHARACTERS", 4)
    job.scored("--report r.html")
    page = visit()
    expect(page.locator("#left-out")).to_contain_text("4 wrong answers")
    expect(page.locator("article").first).to_contain_text("And 3 more characters")
