from pathlib import Path

import pytest

from tests.browser import SCRIPT, launched, opened
from tests.serve.proxy import before
from tests.servers import serving

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def proxy(client):
    with before(client.base_url.port) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def browser():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(proxy, browser):
    with opened(proxy.url, 360, browser, until="load") as page:
        expect(page.locator("#target")).to_have_value("de")
        yield page


def offer_more_languages(page):
    offers = [("en", "English", ["de"]), ("fr", "French", ["de", "es"])]
    offers += [("de", "German", []), ("es", "Spanish", [])]
    languages = [dict(zip(("code", "name", "targets"), each, strict=True)) for each in offers]
    page.route("**/languages", lambda route: route.fulfill(json=languages))
    page.reload()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download a")
    return download.value.suggested_filename, Path(download.value.path()).read_text()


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


def test_a_proxy_s_503_is_reported_at_load_and_later_and_the_page_recovers(proxy, browser):
    proxy.failing.add("/languages")
    with opened(proxy.url, browser=browser) as page:
        expect(page.locator("#problem")).to_have_text("The server is not ready. Trying again…")
        proxy.failing = {"/sentences"}
        expect(page.locator("#target")).to_have_value("de")
        page.fill("#text", "red dog")
        expect(page.locator("#problem")).to_contain_text("not ready")
        proxy.failing = set()
        expect(page.locator("#answer")).to_have_text("rot Hund")
        expect(page.locator("#problem")).to_be_empty()
    proxy.failing = {"/page/result.js"}
    with opened(proxy.url, browser=browser) as page:
        expect(page.locator("#problem")).to_contain_text("load the page again")


def test_a_hung_server_is_reported(page, proxy):
    page.clock.install()
    proxy.stalled |= {"/sentences", "/health"}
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
    assert downloaded(page) == ("ui.de.json", '{"dog": "rot Hund"}')

    offer_more_languages(page)
    page.select_option("#source", "fr")
    expect(page.locator("#source option")).to_have_text(["English", "French", "Detect"])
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
        read = {"text": "dog", "labels": {"dog": "<b>dog</b>"}}
        choice = {"text": SCRIPT, "read": read, "written": {"text": "Hund"}, "warning": SCRIPT}
        route.fulfill(json={"parts": [SCRIPT, [choice], ""], "source": "en"})

    page.route("**/sentences", hostile)
    page.fill("#text", "dog")
    expect(page.locator("#answer")).to_have_text(SCRIPT * 2)
    expect(page.locator("#lines span").first).to_contain_text("<b>")
    assert page.locator("main :is(script, img, b)").count() == 0

    page.unroute("**/sentences")
    page.fill("#text", "dog " * 300)
    expect(page.locator("#problem")).to_contain_text("The text has 1,200 characters")
    expect(page.locator("#answer")).to_be_empty()


def test_attention_shows_the_user_s_words_and_no_stand_ins(page):
    def copy_stand_ins(route):
        """The toy model does not copy stand-ins, as real models do."""
        answer = route.fetch().json()
        written = answer["parts"][1][0]["written"]
        words.append(written["text"].split()[0])
        written["text"] = f"37 {words[0]} X"
        route.fulfill(json=answer)

    words = []
    page.route("**/sentences", copy_stand_ins)
    page.fill("#text", "RED DOG {name} CAT %d")
    source = ["RED", "DOG", "{name}", "CAT", "%d", "⟨end⟩"]
    expect(page.locator("#heat thead th")).to_have_text(source)
    target = ["%d", words[0].upper(), "{name}", "⟨end⟩"]
    expect(page.locator("#heat tbody th")).to_have_text(target)


def test_an_old_picture_goes_with_its_text_and_a_missing_one_is_explained(
    page, proxy, client, monkeypatch
):
    page.fill("#text", "red dog")
    expect(page.locator("#heat")).to_be_visible()
    proxy.stalled.add("/attention")
    page.fill("#text", "two big cat")
    expect(page.locator("#answer")).to_have_text("zwei groß Katze")
    assert not page.locator("#heat").is_visible()

    monkeypatch.setattr(client.routes.directions.only_into("de").worker, "max_attention_tokens", 3)
    proxy.goes_on.set()
    expect(page.get_by_text("This sentence is too long to draw.")).to_be_visible()
    assert not page.locator("#heat").is_visible()
    page.fill("#text", "cat")
    expect(page.locator("#heat thead th")).to_have_text(["cat", "⟨end⟩"])
    expect(page.locator("#heat")).to_be_visible()
    expect(page.get_by_text("too long")).to_have_count(0)


def test_the_formats_are_listed_and_a_file_s_error_is_on_a_phone_s_screen(page, tmp_path):
    page.fill("#text", "red dog\n" * 40)
    expect(page.locator("#answer span")).to_have_count(40)
    for name, cause in [("photo.png", "photo.png is an image"), ("long.txt", "most is 20,000")]:
        (tmp_path / name).write_bytes(b"x" * 5_000_000)
        page.locator("#file").evaluate("field => field.scrollIntoView({block: 'end'})")
        page.set_input_files("#file", tmp_path / name)
        expect(page.get_by_text(cause)).to_be_in_viewport(ratio=0.95)
    expect(page.locator("#upload")).to_contain_text("Markdown (.md, .markdown)")


def test_a_picked_alternative_outlasts_an_edit_to_another_sentence(page):
    page.fill("#text", "red dog\ntwo cat")
    page.locator("#answer span").nth(1).click()
    page.locator("#choices input").nth(1).check()
    picked = page.locator("#choices span").nth(1).text_content()
    page.fill("#text", "big cat\nbig dog\ntwo cat")
    expect(page.locator("#answer span")).to_have_text(["groß Katze", "groß Hund", picked])
    expect(page.locator("#choices input").nth(1)).to_be_checked()


def test_a_warning_follows_the_picked_alternative(page, monkeypatch):
    def difference(source, translation):
        return None if translation.endswith("zwei Katze") else f"Check {translation!r}."

    monkeypatch.setattr("t2t.localize.report.number_mismatch", difference)
    page.fill("#text", "two cat\ntwo cat")
    page.locator("#answer span").nth(1).click()
    expect(page.locator("#notes li")).to_have_count(0)
    page.locator("#choices input").nth(1).check()
    picked = page.locator("#choices span").nth(1).text_content()
    expect(page.locator("#notes li")).to_have_text([f"Sentence 2: Check {picked!r}."])
    page.locator("#choices input").first.check()
    expect(page.locator("#notes li")).to_have_count(0)


def test_a_sentence_of_low_confidence_is_marked(page):
    page.fill("#text", "red dog\nzebra gnu")
    expect(page.locator("#answer span")).to_have_count(2)
    expect(page.locator("#answer span").first).not_to_contain_class("warned")
    expect(page.locator("#answer span").last).to_contain_class("warned")
    expect(page.locator("#notes li")).to_contain_text(["Sentence 2: The model is unsure"])


def test_in_a_long_text_a_sentence_and_its_alternatives_are_on_the_screen_together(page):
    page.fill("#text", "red dog\n" * 60)
    for width, number in (360, 1), (360, 58), (1200, 30):
        page.set_viewport_size({"width": width, "height": 640})
        page.locator("#answer span").nth(number).click()
        expect(page.locator("#choices")).to_be_in_viewport(ratio=0.95)
        expect(page.locator("#answer .selected")).to_be_in_viewport(ratio=0.9)


def test_a_download_outlasts_the_server_s_copy(page, client, tmp_path):
    (tmp_path / "a.txt").write_text("red dog")
    page.set_input_files("#file", tmp_path / "a.txt")
    expect(page.locator("#download a")).to_be_visible()
    client.routes.downloads._files.clear()
    assert downloaded(page) == ("a.de.txt", "rot Hund")


def test_a_file_that_was_corrected_on_disk_can_be_sent_again(page, tmp_path):
    offer_more_languages(page)
    (path := tmp_path / "a.json").write_text('["red dog"')
    page.set_input_files("#file", path)
    expect(page.get_by_text("a.json, line 1")).to_be_visible()
    path.write_text('["big red dog"]')
    page.select_option("#source", "auto")
    expect(page.get_by_text("a.json has changed or moved since you chose it.")).to_be_visible()
    page.set_input_files("#file", path)
    assert downloaded(page) == ("a.de.json", '["groß rot Hund"]')


def test_a_file_s_summary_and_all_its_warnings_are_shown(page):
    warnings = [f"Line {line}: {SCRIPT} has no translation." for line in range(12)]

    def with_more(route):
        answer = route.fetch().json() | {"summary": "1 segment.", "warnings": warnings}
        route.fulfill(json=answer)

    page.route("**/translate_file", with_more)
    page.set_input_files("#file", {"name": "a.md", "mimeType": "text/plain", "buffer": b"dog"})
    expect(page.locator("#download li")).to_have_text(warnings)
    expect(page.locator("#download a + span")).to_have_text("1 segment.")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_page_waits_for_a_healthy_server_however_long_it_takes(page, proxy):
    page.clock.install()
    page.reload()
    abandoned = []
    page.on("requestfailed", lambda request: abandoned.append(request.url))
    proxy.stalled.add("/sentences")
    with page.expect_request("**/sentences"):
        page.fill("#text", "red dog")
    page.clock.fast_forward("10:00")
    expect(page.locator("#problem")).to_have_text("The server is still working.")
    proxy.goes_on.set()
    expect(page.locator("#answer")).to_have_text("rot Hund")
    # A check of /health that is under way when the answer comes is rightly cancelled.
    assert not [address for address in abandoned if address.endswith("/sentences")]


def test_a_request_is_sent_again_once_a_server_that_was_away_is_back(page, proxy):
    page.clock.install()
    proxy.stalled, proxy.failing = {"/sentences"}, {"/health"}
    with page.expect_request("**/sentences"):
        page.fill("#text", "red dog")
    page.clock.fast_forward(9000)
    expect(page.locator("#problem")).to_have_text("The server does not answer.")
    proxy.stalled, proxy.failing = set(), set()
    page.clock.fast_forward(9000)
    expect(page.locator("#answer")).to_have_text("rot Hund")


def test_the_languages_are_kept_on_going_back(page):
    offer_more_languages(page)
    page.select_option("#source", "fr")
    page.select_option("#target", "es")
    page.click("header a")
    page.go_back()
    expect(page.locator("#source")).to_have_value("fr")
    expect(page.locator("#target")).to_have_value("es")


def test_detect_says_which_language_it_found(page):
    offer_more_languages(page)
    page.select_option("#source", "auto")
    page.fill("#text", "The dog runs.")
    expect(page.get_by_text("Detected: English")).to_be_visible()
    page.fill("#text", "")
    expect(page.get_by_text("Detected")).to_have_count(0)


def test_the_api_page_lists_the_routes_and_their_fields(page):
    page.click("header a")
    expect(page.locator("h2", has_text="POST /translate_file")).to_be_visible()
    expect(page.locator("tr", has_text="glossary").first).to_contain_text("Terms with their")
    expect(page.locator("#example")).to_contain_text("-d source=en -d target=de")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
