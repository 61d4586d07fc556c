import pytest

from tests.browser import SCRIPT, opened

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture
def page(client):
    with opened(f"{client.server.url}/", width=360) as page:
        yield page


def test_the_keyboard_alone_reaches_translation_alternatives_and_attention(page, client):
    page.keyboard.type("big red dog")
    expect(page.locator("#answer")).to_have_text("groß rot Hund")
    expect(page.locator("#heat tbody th")).to_have_text(["groß", "rot", "Hund", "⟨end⟩"])
    expect(page.locator("#heat thead th")).to_have_text(["big", "red", "dog", "⟨end⟩"])

    second = page.locator("#choices span").nth(1).text_content()
    for key in "Tab", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator("#heat tbody th")).to_have_text([*second.split(), "⟨end⟩"])
    for key in "Tab", "ArrowDown":
        page.keyboard.press(key)
    expect(page.locator("#heat tbody th")).to_have_text(["big", "red", "dog", "⟨end⟩"])
    mean = page.locator("#heat tbody td").all_text_contents()
    for key in "Tab", "Tab", "ArrowDown":
        page.keyboard.press(key)
    assert page.locator("#heat tbody td").all_text_contents() != mean
    page.keyboard.press("Tab")
    expect(page.locator("#readout")).to_contain_text("big →")
    assert set(page.locator("#lines line").evaluate_all("x => x.map(l => l.y1.baseVal.value)")) == {
        0.5
    }
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_markup_stays_text_and_errors_are_shown(page):
    def hostile(route):
        route.fulfill(json={"translatedText": SCRIPT, "alternatives": [SCRIPT]})

    page.route("**/translate", hostile)
    page.fill("#text", "<b>dog</b>")
    expect(page.locator("#answer")).to_have_text(SCRIPT)
    expect(page.locator("#lines span").first).to_contain_text("<b>")
    assert page.locator("main :is(script, img, b)").count() == 0

    page.unroute("**/translate")
    page.fill("#text", "dog " * 300)
    expect(page.locator("#problem")).to_contain_text("the most is 1,000")
    expect(page.locator("#answer")).to_be_empty()
