"""Columns and units that name their language, TMX and Parquet."""

import gzip
import logging
import sys
from datetime import datetime

import pyarrow
import pytest
from pyarrow import parquet

DE, EN = "Das Tor ist zu, schön.", "The gate is shut."
LANGS = ("-s", "de", "-t", "en")


def translations(extract, format_, path, source="de", target="en"):
    return extract.pairs(format_, path, "-s", source, "-t", target, suffixes=(source, target))


@pytest.mark.parametrize(
    "header",
    [
        *("English\tGerman", "Englisch\tDeutsch", "en-US\tde_DE", "eng\tdeu", "text_en\ttext_de"),
        *("English sentence\tGerman (Austria)", "Engelsk\tGerman", "EN\tDE\tFrench\tid"),
    ],
)
def test_columns_are_chosen_by_their_language(extract, header):
    path = extract.write("a.tsv", f"{header}\n{EN}\t{DE}\n")
    assert translations(extract, "tsv", path) == [(DE, EN)]
    assert translations(extract, "tsv", path, "en", "de") == [(EN, DE)]


def test_a_side_is_never_written_as_another_language(extract):
    path = extract.write("a.tsv", f"English\tGerman\n{EN}\t{DE}\n")
    for flags in (("-s", "fr", "-t", "en"), (*LANGS, "--columns", "1,2")):
        assert "its source in 'English'" in extract.error("tsv", path, *flags)


def tmx(*units, encoding="UTF-8"):
    body = "".join(
        "<tu><note>No text</note>"
        + "".join(f'<tuv xml:lang="{lang}"><seg>{text}</seg></tuv>' for lang, text in unit.items())
        + "</tu>"
        for unit in units
    )
    return f'<?xml version="1.0" encoding="{encoding}"?><tmx><header/><body>{body}</body></tmx>'


UNIT = {"EN-US": EN, "fr": "Le portail est fermé.", "de-AT": DE}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.tmx", tmx(UNIT).encode("utf-8-sig")),
        ("a.tmx", tmx(UNIT, encoding="UTF-16").encode("utf-16")),
        ("a.tmx", tmx(UNIT, encoding="windows-1252").encode("cp1252")),
        ("a.tmx.gz", gzip.compress(tmx(UNIT).encode())),
        ("a.tmx", tmx(UNIT).replace("xml:lang", "lang").replace("<tmx>", '<tmx xmlns="urn:x">')),
    ],
    ids=["BOM", "UTF-16", "code page", "gzip", "old"],
)
def test_tmx_as_tools_save_it(extract, name, data):
    assert translations(extract, "tmx", extract.write(name, data).parent) == [(DE, EN)]


def test_tmx_codes_are_no_text(extract):
    marked = '<bpt i="1">&lt;a title="<sub>Tip</sub>"&gt;</bpt>K<ept i="1">&lt;/a&gt;</ept>ey '
    marked += "&amp; <hi>bell</hi>.<ph>&lt;br/&gt;</ph>Ring<!-- twice --><ph/>!"
    path = extract.write("a.tmx", tmx({"de": DE, "en": marked}))
    assert translations(extract, "tmx", path) == [(DE, "Key & bell. Ring!")]


def test_tmx_regions_and_units_without_a_side(extract, caplog):
    caplog.set_level(logging.INFO)
    units = [{"en": "Bus", "pt-PT": "Autocarro", "pt-BR": "Ônibus"}, {"en": "Tram", "pt-PT": "X"}]
    path = extract.write("a.tmx", tmx(*units))
    assert translations(extract, "tmx", path, "en", "pt_BR") == [("Bus", "Ônibus")]
    assert "without both languages: 1" in caplog.text
    assert "languages 'en', 'pt-PT', 'pt-BR'" in extract.error("tmx", path, *LANGS)


def test_tmx_that_is_cut_off_or_wrongly_declared(extract):
    assert "not well-formed" in extract.error("tmx", extract.write("a.tmx", tmx(UNIT)[:-9]), *LANGS)
    path = extract.write("a.tmx", tmx(UNIT).encode("cp1252"))
    assert "--encoding" in extract.error("tmx", path, *LANGS)
    assert extract.pairs("tmx", path, *LANGS, "--encoding", "cp1252", suffixes=("de", "en")) == [
        (DE, EN)
    ]


def saved(extract, rows, schema=None):
    path = extract.write("a.parquet", "")
    parquet.write_table(pyarrow.Table.from_pylist(rows, schema), path, row_group_size=1)
    return path


def test_parquet_with_a_struct_or_a_map_of_translations(extract):
    rows = [{"id": 1, "translation": {"en": EN, "de": DE}}, {"translation": {"en": EN, "de": None}}]
    as_map = pyarrow.schema({"translation": pyarrow.map_(pyarrow.string(), pyarrow.string())})
    for schema in (None, as_map):
        assert translations(extract, "parquet", saved(extract, rows, schema)) == [(DE, EN)]


def test_parquet_with_conversations_and_messages(extract):
    log = [{"role": "user", "content": "Shut?"}, {"role": "assistant", "content": EN}]
    rows = [
        {"messages": log, "lang": "en"},
        {"messages": None, "lang": "en"},
        {"messages": log, "lang": "de"},
    ]
    assert extract.pairs("parquet", saved(extract, rows), "--where", "lang=en") == [("Shut?", EN)]
    rows = [{"chat_id": 1, "sent_at": datetime(2025, 1, 1, n), **log[n]} for n in (1, 0)]
    assert extract.pairs("parquet", saved(extract, rows)) == [("Shut?", EN)]


def test_parquet_that_cannot_be_read(extract, monkeypatch):
    path = saved(extract, [{"q": "Shut?", "a": EN}])
    assert "try --format parquet" in extract.error("jsonl", path)
    assert "--encoding does not apply" in extract.error("parquet", path, "--encoding", "cp1252")
    path.write_bytes(path.read_bytes()[:-20])
    assert "cannot be read as Parquet" in extract.error("parquet", path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "pip install '.[parquet]'" in extract.error("parquet", path)
