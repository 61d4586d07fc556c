"""Small valid inputs of each parser, which the fuzzer starts from. The text is model-written."""

import io
import json
import tarfile
import zipfile

import pyarrow.parquet

ROWS = "The train leaves.{0}Der Zug fährt ab.\nWe bought bread.{0}Wir kauften Brot.\n"
XLIFF = """<xliff xmlns:s="s"><file source-language="en" target-language="de"><header><tag-defs>
<tag id="1"><ph>&lt;br/&gt;</ph></tag></tag-defs></header><body><trans-unit translate="yes">
<seg-source><mrk mtype="seg" mid="1">a<x id="1"/>b</mrk></seg-source><target state="final">
<mrk mtype="seg" mid="1">c<mrk mtype="x-sdl-deleted">d</mrk><x equiv-text="{0}"/></mrk></target>
<s:seg-defs><s:seg id="1" conf="Translated"/></s:seg-defs></trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff srcLang="en"><file><unit><originalData><data id="d">&amp;#39;</data>
</originalData><segment state="final"><source>a<ph dataRef="d"/><cp hex="1"/></source>
<target><pc>b</pc></target></segment></unit></file></xliff>"""
TMX = """<?xml version="1.0" encoding="utf-8"?><!DOCTYPE tmx SYSTEM "tmx.dtd"><tmx><body><tu>
<tuv xml:lang="en"><seg>a&#x1E;<bpt>x</bpt><ph>{1}</ph></seg></tuv><tuv lang="de-DE"><seg><hi>b
</hi></seg></tuv></tu></body></tmx>"""
WMT = """<dataset><doc><src lang="en"><seg id="1">a</seg></src><ref lang="de"><seg id="1">b</seg>
</ref></doc></dataset>"""
SGML = '<set><doc docid="a"><seg id="1">AT&T &amp; &#65;</seg>\n<!-- c --></doc></set>'
SHEET = """<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>
<row r="1"><c r="A1" t="str"><v>en</v></c><c r="B1" t="inlineStr"><is><t>de</t></is></c></row>
<row r="2"><c r="A2"><v>1.5</v></c><c r="B2" t="b"><v>1</v></c></row>
<row r="3"><c r="A3" t="e"><v>#N/A</v></c><c r="B3"><f>A1</f></c></row></sheetData></worksheet>"""
CONFIG = """extends: demo
format_version: 1
data: {train: [{path: a, columns: [a, b], weight: 2}, {source: a, target: b}], valid: held-out:5}
model: &shape {heads: 4, d_model: !!int 64}
train:
  init: ~/a
  keep: best
"""


def _parquet(rows: list[dict], **options: object) -> bytes:
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO(), **options)
    return file.getvalue()


def _archives() -> list[bytes]:
    zipped, tarred, content = io.BytesIO(), io.BytesIO(), b"en\tde\na\tb\n"
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/train.tsv", content)
    with tarfile.open(fileobj=tarred, mode="w") as tar:
        (member := tarfile.TarInfo("a/train.tsv")).size = len(content)
        tar.addfile(member, io.BytesIO(content))
    return [zipped.getvalue(), tarred.getvalue()[:2048]]


INLINE = (
    'A **b** <a title="c">d</a> [e](f) `g` %s $h$ {n, plural, one {# i} other {j}} {% k %} l_m.'
)
TIMES = "00:00:01.000 --> 00:00:02.000"
_TEXTS = {
    "table": [
        "en,de\n" + ROWS.format(","),
        "sep=;\nid;source;target\n1;a;b\n",
        ROWS.format("\t1.5\t") + '"a ""b"""\t2\tc\n',
        "en\tde\ta b\tc d\nde\ten\te f\tg h\n",
        "source_lang,target_lang,source,target\nen,de,a,b\nde,en\n",
    ],
    "json": [
        '{"en": "a\\u00e4", "de": 1e5}\n{"translation": {"en": "a", "de": null}}\n',
        '[{"src_lang": "en", "tgt_lang": "de", "src": "a", "tgt": true, "x": [{}]}]',
    ],
    "xml": [XLIFF, XLIFF_2, TMX, WMT],
    "sides": [f"{SGML}\n====\n{SGML}", "<url>a</url>\na\r\n\n====\n<url>a</url>\nb\n"],
    "xlsx": [SHEET],
    "parquet": [],
    "archive": ["en/a.txt de/a.txt eng_Latn.dev deu_Latn.dev src-train.txt tgt-train.txt fr.tsv"],
    "trees": ["( (S (NP-SBJ (DT A) (-NONE- *)) (VP (VB run)) (. .)) )\n(X (Y z))\n"],
    "vectors": ["2 3\ndog 0.1 2 -3e2\ncat 1 2 3\n"],
    "config": [CONFIG],
    "line": [INLINE, "SAVE &AS {n}px\t10\xa0kg naïve Łódź 👍🏽 C:\\new\\a.txt\nhere. 你好。"],
    "html": [
        '<!doctype a><p class="notranslate">A &amp; b.<br><![CDATA[x]]><code>c</code> D. E?',
        f"<td lang=fr>a<tr><option>b c<script>d</script><?php e ?><img alt=f>{INLINE}",
    ],
    "markdown": [
        f"---\na: b\n---\n# c d\n\n> - {INLINE}\n>   e[^f]  \n> g\n\n[^f]: h [i](#c-d)\n",
        '!!! a "b c"\n    d ![e](f "g") [h]\n\n[h]: i "j"\n\n'
        "| a |\n|-|\n| `b\\|` c |\n<p>\nd\n\n$$\ne\n$$",
    ],
    "xliff": [
        XLIFF,
        XLIFF_2,
        '<xliff><file><trans-unit><source>a <g>b <ph>c</ph></g> <x id="START_A"/>&lt;b>d'
        '<mrk mtype="seg" mid="1">e</mrk><sm translate="no" id="1"/><![CDATA[f]]></source>'
        "<target/></trans-unit></file></xliff>",
    ],
    "po": [
        'msgid ""\nmsgstr "Language: \\nPlural-Forms: nplurals=2; plural=n!=1;"\n\n#, c-format\n'
        '#| msgid "a"\nmsgid "_A\\n"\n"b\\101 %d%%"\nmsgid_plural "c"\nmsgstr[0] ""\nmsgstr[1] ""'
    ],
    "messages": [json.dumps({"a": INLINE, "@a": {"b": ["c"]}, "d": {"message": "_E f\ng é"}})],
    "srt": [f"1\n{TIMES}\n<i>a b</i>\n\n2\n{TIMES}\n<i>c.</i>\n- [d e]\nANNA: f\n\ng\n"],
    "vtt": [f"WEBVTT\n\nNOTE a\n\n{TIMES} b\n \n<v c>d<00:01.500><c> e</c> &amp; f.\n"],
}
SEEDS = {name: [text.encode() for text in texts] for name, texts in _TEXTS.items()}
SEEDS["xml"].append(TMX.replace("utf-8", "utf-16").encode("utf-16"))
SEEDS["archive"] += _archives()
SEEDS["parquet"] += [
    _parquet([{"en": "a", "de": "b"}] * 3, compression="none"),
    _parquet([{"translation": {"en": "a", "de": "b"}}], store_schema=False),
]
