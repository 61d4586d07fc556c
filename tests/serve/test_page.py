from pathlib import Path

import pytest

from tests.browser import SCRIPT, opened
from tests.serve.proxy import before
from tests.servers import serving

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def proxy(client):
    with before(client.base_url.port) as proxy:
        yield proxy


@pytest.fixture
def page(proxy):
    with opened(proxy.url, width=360) as page:
        yield page


def tab_to(page, selector):
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"The keyboard does not reach {selector}.")


def test_the_keyboard_alone_reaches_the_result_picks_an_alternative_and_copies_it(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.keyboard.type("big red dog")
    expect(page.locator("#answer")).to_have_text("groß rot Hund")
    expect(page.locator("#heat tbody th")).to_have_text(["groß", "rot", "Hund", "⟨end⟩"])
    expect(page.locator("#heat thead th")).to_have_text(["big", "red", "dog", "⟨end⟩"])

    second = page.locator("#choices span").nth(1).text_content()
    tab_to(page, "#answer")
    tab_to(page, "[name=rank]")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#answer")).to_have_text(second)
    expect(page.locator("#heat tbody th")).to_have_text([*second.split(), "⟨end⟩"])
    tab_to(page, "#kind")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#heat tbody th")).to_have_text(["big", "red", "dog", "⟨end⟩"])
    mean = page.locator("#heat tbody td").all_text_contents()
    tab_to(page, "#head")
    page.keyboard.press("ArrowDown")
    assert page.locator("#heat tbody td").all_text_contents() != mean
    page.keyboard.press("Tab")
    expect(page.locator("#readout")).to_contain_text("big →")
    assert set(page.locator("#lines line").evaluate_all("x => x.map(l => l.y1.baseVal.value)")) == {
        0.5
    }
    tab_to(page, "#copy")
    page.keyboard.press("Enter")
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == second
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_alternatives_come_by_sentence_and_picking_one_cancels_no_translation(page, proxy):
    page.fill("#text", "red dog\n\n  two cat")
    expect(page.locator("#answer span")).to_have_text(["rot Hund", "zwei Katze"])
    page.locator("#answer span").last.click()
    expect(page.locator("#choices span").first).to_have_text("zwei Katze")
    page.locator("#choices input").nth(1).check()
    other = page.locator("#choices span").nth(1).text_content()
    assert page.locator("#answer").text_content() == f"rot Hund\n\n  {other}"

    proxy.stalled.add("/sentences")
    with page.expect_request("**/sentences"):
        page.fill("#text", "big cat")
    page.select_option("#sentence", "0")
    with page.expect_response("**/attention"):
        page.locator("#choices input").nth(1).check()
    expect(page.locator("#result")).to_have_attribute("aria-busy", "true")
    expect(page.locator("#copy")).to_be_disabled()
    proxy.goes_on.set()
    expect(page.locator("#answer")).to_have_text("groß Katze")
    expect(page.locator("#copy")).to_be_enabled()


def test_a_proxy_s_503_is_reported_at_load_and_later_and_the_page_recovers(proxy):
    proxy.failing.add("/languages")
    with opened(proxy.url) as page:
        expect(page.locator("#problem")).to_have_text("The server is not ready. Trying again…")
        proxy.failing = {"/sentences"}
        expect(page.locator("#target")).to_have_value("de")
        page.fill("#text", "red dog")
        expect(page.locator("#problem")).to_contain_text("not ready")
        proxy.failing = set()
        expect(page.locator("#answer")).to_have_text("rot Hund")
        expect(page.locator("#problem")).to_be_empty()
    proxy.failing = {"/page/result.js"}
    with opened(proxy.url) as page:
        expect(page.locator("#problem")).to_contain_text("load the page again")


def test_a_hung_server_is_reported(page, proxy):
    page.clock.install()
    proxy.stalled.add("/sentences")
    with page.expect_request("**/sentences"):
        page.fill("#text", "red dog")
    page.clock.fast_forward(9000)
    expect(page.locator("#problem")).to_have_text("The server has not answered yet.", timeout=3000)
    proxy.goes_on.set()
    expect(page.locator("#answer")).to_have_text("rot Hund")
    expect(page.locator("#problem")).to_be_empty()


def test_after_a_restart_with_a_key_there_is_a_field_for_it(page, proxy, finished_run):
    expect(page.locator("#key")).to_be_hidden()
    with serving(finished_run, beam=3, api_key="open") as restarted:
        proxy.upstream = restarted.base_url.port
        page.fill("#text", "red dog")
        expect(page.locator("#problem")).to_have_text("Enter this server's API key above.")
        page.fill("#key", "shut")
        expect(page.locator("#problem")).to_have_text("The server does not accept this API key.")
        page.fill("#key", "open")
        expect(page.locator("#answer")).to_have_text("rot Hund")


def test_the_pickers_choose_the_languages_and_a_file_is_translated(page, tmp_path):
    expect(page.locator("#source option")).to_have_text(["English"])
    expect(page.locator("#target option")).to_have_text(["German"])
    (tmp_path / "ui.json").write_text('{"dog": "red dog"}')
    page.set_input_files("#file", tmp_path / "ui.json")
    with page.expect_download() as download:
        page.click("#download a")
    assert download.value.suggested_filename == "ui.de.json"
    assert Path(download.value.path()).read_text() == '{"dog": "rot Hund"}'

    offers = [("en", ["de"]), ("fr", ["de", "es"]), ("de", []), ("es", [])]
    languages = [{"code": code, "name": code, "targets": targets} for code, targets in offers]
    page.route("**/languages", lambda route: route.fulfill(json=languages))
    page.reload()
    page.select_option("#source", "fr")
    expect(page.locator("#source option")).to_have_text(["en", "fr", "Detect"])
    page.select_option("#target", "es")
    with page.expect_request("**/sentences") as asked:
        page.fill("#text", "chien")
    assert (asked.value.post_data_json["source"], asked.value.post_data_json["target"]) == (
        "fr",
        "es",
    )


def test_a_heat_map_keeps_its_row_words_when_scrolled_and_has_a_scale(page):
    page.fill("#text", " ".join(["big red dog"] * 4))
    word = page.locator("#heat tbody th").first
    left = word.bounding_box()["x"]
    assert page.locator("#scrolled").evaluate("box => (box.scrollLeft = 999, box.scrollLeft)") > 20
    assert word.bounding_box()["x"] == pytest.approx(left, abs=2)
    expect(page.locator("figcaption .scale")).to_be_visible()


def test_markup_stays_text_and_errors_are_in_plain_words(page):
    def hostile(route):
        choice = {"text": SCRIPT, "read": "<b>dog</b>", "written": "Hund"}
        route.fulfill(json={"parts": [SCRIPT, [choice], ""], "source": "en", "warning": SCRIPT})

    page.route("**/sentences", hostile)
    page.fill("#text", "dog")
    expect(page.locator("#answer")).to_have_text(SCRIPT * 2)
    expect(page.locator("#lines span").first).to_contain_text("<b>")
    assert page.locator("main :is(script, img, b)").count() == 0

    page.unroute("**/sentences")
    page.fill("#text", "dog " * 300)
    expect(page.locator("#problem")).to_contain_text("The text has 1,200 characters")
    expect(page.locator("#answer")).to_be_empty()


def test_the_api_page_lists_the_routes_and_their_fields(page):
    page.click("header a")
    expect(page.locator("h2", has_text="POST /translate_file")).to_be_visible()
    expect(page.locator("tr", has_text="glossary").first).to_contain_text("Terms with their")
    expect(page.locator("#example")).to_contain_text("-d source=en -d target=de")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
