import json
import shutil

import lxml.html
import pytest
import sacrebleu

import t2t
from t2t.evaluation import evaluating
from tests import toys
from tests.browser import SCRIPT, opened


def table(path, name):
    rows = lxml.html.fromstring(path.read_text("utf-8")).xpath(f"//*[@id='{name}']/tbody/tr")
    return [[" ".join(cell.text_content().split()) for cell in row] for row in rows]


@pytest.fixture(scope="module")
def hostile_run(config_file, tmp_path_factory):
    """Barely trained, and with markup in its folder's name, its settings and its corpus."""
    folder = tmp_path_factory.mktemp("hostile")
    for language in "en", "de":
        (folder / f"test.{language}").write_text(f"{SCRIPT}\n<b>\n")
    changes = "train.steps=20", f"data.test={folder / 'test'}", "name=<u>$x$"
    t2t.train(t2t.load_config(config_file, *changes), folder / "<i>run")
    return folder / "<i>run"


def test_the_figures_are_those_of_eval_and_score(cli, run, tmp_path):
    early = shutil.copytree(run, run.with_name("early"))
    config = (early / "config.yaml").read_text()
    (early / "config.yaml").write_text(config.replace("alpha: 0.6", "alpha: 30.0"))
    assert cli("report", run, early).out == "report.html holds the report.\n"

    files = [folder / "eval/test/translation.de" for folder in (run, early)]
    reference = run / "eval/test/reference.de"
    first, second = json.loads(cli("score", "--reference", reference, *files, "--json").out)[
        "systems"
    ]
    scores = table(tmp_path / "report.html", "scores")
    assert first["bleu"] > second["bleu"]
    assert scores[0][1] == "{bleu:.2f} ± {bleu_margin:.2f}".format(**first)
    assert scores[1][2] == "{chrf:.2f} ± {chrf_margin:.2f} p = {chrf_p_value:.3f} against 1".format(
        **second
    )
    assert [row[3] for row in scores] == [
        f"{first['length_ratio']:.2f}",
        f"{second['length_ratio']:.2f} far too long",
    ]
    assert table(tmp_path / "report.html", "settings") == [["decode.alpha", "0.6", "30.0"]]
    outputs, references = (path.read_text().splitlines() for path in (files[1], reference))
    bleu = sacrebleu.corpus_bleu(outputs, [references]).score
    assert table(tmp_path / "report.html", "lengths")[0][::2] == ["1–5", f"{bleu:.2f} of 37 lines"]


def test_saved_translations_serve_only_while_they_are_the_models(cli, run, monkeypatch):
    calls, evaluate = [], evaluating.evaluate
    cli("eval", run)
    monkeypatch.setattr(evaluating, "evaluate", lambda *given: calls.append(1) or evaluate(*given))
    cli("report", run)
    assert not calls
    shutil.rmtree(run / "model")  # The newest checkpoint now stands for the run.
    cli("report", run)
    assert len(calls) == 1


def test_a_run_without_a_checkpoint_keeps_its_curves(cli, run, tmp_path):
    for name in "model", "checkpoints":
        shutil.rmtree(run / name)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 301, "loss": NaN}\n{"step": 3')
    assert cli("report", run).status == 0
    assert "no checkpoint yet" in table(tmp_path / "report.html", "scores")[0][1]
    assert "Training loss" in (tmp_path / "report.html").read_text("utf-8")


def test_mistakes_are_named_and_nothing_is_overwritten(cli, run):
    before = toys.contents(run)
    assert "is not a run folder" in cli("report", run / "model").err
    assert "does not exist" in cli("report", "runs/bsae").err
    assert "should end in .html" in cli("report", run, "--output", run / "config.yaml").err
    assert toys.contents(run) == before


def test_in_a_browser_it_needs_nothing_else_and_markup_stays_text(cli, run, hostile_run, tmp_path):
    cli("report", hostile_run, run)
    with opened((tmp_path / "report.html").as_uri(), width=360) as page:
        assert page.locator("script, i, u, b").count() == 0
        assert SCRIPT in "".join(page.locator(".best, .worst").all_text_contents())
        assert "<i>run" in page.title() and "<u>$x$" in page.locator("#settings").text_content()
        widths = page.locator("img").evaluate_all("x => x.map(image => image.naturalWidth)")
        assert len(widths) == 8 and all(widths)
        assert page.locator(".heat").count() >= 3 and page.locator(".scale").first.is_visible()
        assert "chrF 100.0" not in "".join(page.locator(".worst").all_text_contents())
        word = page.locator(".heat tbody th").first
        assert word.evaluate("word => getComputedStyle(word).position") == "sticky"
        assert "against" not in page.locator("#scores").text_content()  # The corpora differ.
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
