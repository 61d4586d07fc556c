"""The wheel, the set-up, and the docs."""

import importlib.metadata
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from scripts import api_reference, config_reference, setup_venv
from t2t.errors import UserError
from t2t.runs import run_folder
from t2t.runtime import machine

ROOT = Path(__file__).parents[1]


def test_the_wheel_carries_the_presets_and_py_typed(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert (tmp_path / "site" / "t2t" / "py.typed").exists()
    assert (tmp_path / "site" / "t2t" / "tools" / "report.html").exists()
    code = "import t2t; print(t2t.load_config('big').model.heads, t2t.config.loading.PRESETS)"
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "site", text=True
    )
    assert printed.split() == ["16", str(tmp_path / "site" / "t2t" / "configs")]


@pytest.mark.parametrize(
    ("pci", "card", "expected"),
    [
        ("0x1ae0 0x0042", "", "cpu"),  # Google's network card.
        ("0x1ae0 0x005e", "", "tpu"),
        ("0x1ae0 0x0083", "", "tpu"),
        ("0x10de 0x2330", "580.65.06, 9.0", "cuda13"),
        ("0x10de 0x2330", "550.54.15, 9.0", "cuda12"),
        ("0x10de 0x15f8", "580.65.06, 6.0", "cuda12"),
    ],
)
def test_set_up_picks_jax_for_a_simulated_machine(tmp_path, monkeypatch, pci, card, expected):
    (tmp_path / "device").mkdir()
    for name, value in zip(["vendor", "device"], pci.split(), strict=True):
        (tmp_path / "device" / name).write_text(value + "\n")

    def nvidia_smi(*command):
        return card and ("GPU 0: a card" if "-L" in command else f"driver, capability\n{card}")

    monkeypatch.setattr(machine, "output_of", nvidia_smi)
    assert machine.find_accelerator(str(tmp_path)) == expected


def test_set_up_adds_the_extras_that_a_config_needs(monkeypatch):
    monkeypatch.setattr(setup_venv, "PYTHON", sys.executable)
    assert setup_venv.extras_for("base") == {"wmt"}
    assert setup_venv.extras_for("multi30k", "data.test=wmt14:newstest2014") == {"wmt"}
    assert setup_venv.extras_for("mnist") == {"media"}
    assert setup_venv.extras_for("demo", "data.target_lang=kor") == {"ko"}
    assert setup_venv.extras_for("demo") == setup_venv.extras_for("bsae") == set()


@pytest.mark.parametrize(
    ("library", "module", "extra"),
    [
        ("pyarrow", "t2t.data.formats.parquet", "parquet"),
        ("sympy", "t2t.sizing.explanation", "explain"),
        ("matplotlib", "t2t.tools.report", "plots"),
    ],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, library, module, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(UserError, match=f"make setup EXTRAS={extra}"):
        importlib.import_module(module)


def test_set_up_pairs_jax_for_cuda_12_with_a_pytorch_for_cuda_12(monkeypatch):
    monkeypatch.chdir(ROOT)
    usual, for_12 = (set(setup_venv.constraints_for(a).split("\n")) for a in ("cuda13", "cuda12"))
    assert for_12 - usual == {"torch<2.11"}
    assert [pin.split("==")[0] for pin in usual - for_12] == ["torch"]


@pytest.mark.parametrize(("capability", "is_pinned"), [(6.0, True), (7.0, True), (7.5, False)])
def test_set_up_pins_cudnn_for_the_cards_that_it_dropped(monkeypatch, capability, is_pinned):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(setup_venv, "nvidia_cards", lambda: [(550, capability)])
    assert ("nvidia-cudnn-cu12<9.11" in setup_venv.constraints_for("cuda12").split()) == is_pinned


def test_set_up_prefers_python_3_12_on_a_gpu(monkeypatch):
    installed = {"python3": (3, 11), "python3.13": (3, 13)}
    monkeypatch.setattr(setup_venv, "version_of", lambda name: installed.get(name, ()))
    assert list(map(setup_venv.find_python, ["cuda13", "cpu"])) == ["python3.13", "python3"]
    del installed["python3.13"]
    assert setup_venv.find_python("cuda13") == "python3"


def test_versions_are_known_in_a_checkout_that_pip_has_not_installed(monkeypatch):
    def version(name):
        assert name != "t2t-jax"
        return "1"

    monkeypatch.setattr("t2t.runs.run_folder.version", version)
    assert run_folder.versions()["t2t-jax"] == importlib.metadata.version("t2t-jax")


def test_the_config_reference_is_current():
    assert config_reference.PAGE.read_text().endswith(config_reference.reference())


def test_the_api_reference_is_current():
    assert api_reference.PAGE.read_text() == api_reference.reference()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_docs_link_only_to_files_and_headings_that_exist():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("experiments/**/*.md")]:
        for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.relative_to(ROOT)} links to {path}#{anchor}")
    assert broken == []
