"""XML as rows, with no server. Expat, through ElementTree, is the judge of what a document means."""

import itertools
import json
import random
import re
from datetime import date
from xml.etree import ElementTree

import pytest

from tailrace.cli.segments import segments
from tailrace.formats.decoders import decoder_for
from tailrace.formats.layouts import layout_of
from tailrace.formats.text.records import CUT_OFF, MAX_ROW_BYTES, Control
from tailrace.formats.xml.samples import sample_texts
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlError
from tailrace.model.types import DATE, INTEGER, TEXT

PAIR = (Column("a", TEXT), Column("n", INTEGER))


def xml_layout(**options):
    return layout_of({"format": "xml", "row": "q"} | options, "csv", finds_delimiter=True)


def decode(pieces, columns=PAIR, clean=True, numbered=False, **options):
    """Return (line, row or control or cause) in the order sent. A new decoder takes over after each piece."""
    layout, events = xml_layout(**options), []
    decoder = decoder_for(columns, layout, True, numbered)
    for piece in [pieces] if isinstance(pieces, bytes) else pieces:
        events += decoder.feed(piece)
        saved, decoder = json.loads(json.dumps(decoder.save())), decoder_for(columns, layout, True, numbered)
        decoder.restore(saved)
    found = []
    for event in [*events, *decoder.finish(clean)]:
        if isinstance(event, Control):
            found.append((event.line, event.text))
            continue
        own = list(zip(event.row_lines.tolist(), (tuple(row.values()) for row in event.rows.to_pylist()), strict=True))
        for refusal, place in reversed(list(itertools.zip_longest(event.refusals, event.refused_places, fillvalue=0))):
            own.insert(place, (refusal.line, refusal.detail))
        found += own
    return found


def values(data, columns=PAIR, **options):
    return [value for _, value in decode(data, columns, **options)]


def bytewise(data):
    return [data[at : at + 1] for at in range(len(data))]


def cut_at_random(data, chance, count=2):
    edges = sorted(chance.randrange(len(data) + 1) for _ in range(count))
    return [data[start:end] for start, end in itertools.pairwise([0, *edges, len(data)])]


UNTIDY = """\ufeff<?xml version="1.0"?>\r
<!DOCTYPE f [<!-- it's --><!ENTITY e "<q a='inside'/>"><!ENTITY x SYSTEM "other.xml">]>
<f xmlns:p="urn:p"><!-- <q a="no"/> --><![CDATA[<q/>]]><qq a="no"/>
<p:q a='é&#x1F600;>'><n>\r\n 1\r\n </n></p:q><q a="&e;"/><q><a>&x;</a></q>
\\sync
<q><a>x<![CDATA[</q>&]]><?pi </q>?>
\\sync
y</a><q><n>9</n></q><n/></q>
<q><a>AT&T</a></q><q><a>1</b></q><q a=1></q><q n="x"/><q n="2"/>
<q><n>3</n>
<q n="4"/><Q><n>5</n></q>
</f><?xml version="1.0"?><q n="6"/>""".encode()


def test_an_untidy_feed_reads_the_same_wherever_it_is_cut():
    entity = "is not expanded; only XML's own five are, and character references such as &#160;"
    expected = [
        (4, ("é😀>", 1)),
        (6, f"entity &e; {entity}"),
        (6, f"entity &x; {entity}"),
        (7, "\\sync"),
        (8, ("x</q>&\n\\sync\ny", None)),
        (11, "invalid XML: write & as &amp;"),
        (11, "invalid XML: </b> is not the end tag that is due"),
        (11, 'invalid XML: the tag "<q" is not well formed'),
        (11, 'invalid input syntax for type integer: "x" (column "n")'),
        (11, (None, 2)),
        (12, "invalid XML, 1 line into the row: </q> is not the end tag that is due"),
        (14, (None, 6)),
    ]
    assert decode(UNTIDY) == expected
    assert decode(bytewise(UNTIDY)) == expected


def test_a_row_is_given_when_its_end_tag_has_come():
    decoder = decoder_for(PAIR, xml_layout(), True)
    assert not list(decoder.feed(b"<f><q><n>1</n></q"))
    assert [len(each.rows) for each in decoder.feed(b">")] == [1]


def random_text(chance):
    parts = [
        "a",
        "é",
        "😀",
        " b ",
        "&amp;",
        "&lt;",
        "&gt;",
        "&apos;",
        "&quot;",
        "&#10;",
        "&#xE9;",
        "&#8364;",
        ">",
        "]",
        "x\r\ny",
    ]
    return "".join(chance.choices([*parts, "x\ty", "x\rz", "-", "?", "/"], k=chance.randrange(4))).replace("]]>", "")


def random_row(chance):
    def content():
        sections = ["<![CDATA[<q>&amp;]]]>", "<!-- </q> - -->", "<?p <q> ? ?>", "", "", ""]
        return random_text(chance) + "." + chance.choice(sections) + random_text(chance)

    def attribute(name):
        quote, space = chance.choice("\"'"), chance.choice(["", " ", "\n"])
        return f" {name}{space}={space}{quote}{random_text(chance)}{quote}{space}" * chance.randrange(2)

    children = [f"<b{attribute('c')}>{content()}</b >", f"<d><e>{content()}</e></d>", "<q><b>no</b></q>", "<f/>"]
    children = chance.sample(children, chance.randrange(5)) + [
        f"<g>{content()}</g>" for _ in range(chance.choice([0, 2]))
    ]
    return f"<q{attribute('a')}>{chance.choice(['', '  ', '<!---->']).join(children)}</q>"


FIELDS = (*(Column(name, TEXT) for name in ("a", "b", "b_c", "d_e", "f")), Column("g", TEXT.as_array))


def as_expat_reads(row):
    found = ElementTree.fromstring(row)
    b, items = found.find("b"), [each.text for each in found.findall("g")]
    texts = (found.findtext("b"), None if b is None else b.get("c"), found.findtext("d/e"), found.findtext("f"))
    return found.get("a"), *texts, items or None


def fills_a_column(row):
    return any(each is not None for each in as_expat_reads(row))


@pytest.mark.parametrize("seed", range(5))
def test_rows_mean_what_expat_says(seed):
    chance = random.Random(seed)
    rows = [row for row in (random_row(chance) for _ in range(300)) if fills_a_column(row)]
    data = f"<f>{chance.choice(['', ' ', '<x/>']).join(rows)}</f>".encode()
    assert values(cut_at_random(data, chance), FIELDS) == list(map(as_expat_reads, rows))


@pytest.mark.parametrize("seed", range(5))
def test_a_row_that_expat_refuses_is_refused_and_costs_no_other(seed):
    chance, lines = random.Random(seed), []
    while len(lines) < 400:
        row = '<q a="1" n=\'2\'><b>x&amp;&#xE9;</b><c d="e"/></q>'
        at = chance.randrange(3, len(row))
        row = row[:at] + chance.choice(["", *"<>&\"'/=;# x"]) + row[at + chance.choice([0, 1, 1, len(row)]) :]
        try:
            ElementTree.fromstring(row)
        except ElementTree.ParseError:
            # What follows a whole row is no part of it, and a second start tag is a second row.
            is_one_row = not row.startswith("<q a=\"1\" n='2'/>") and row.count("<q") == 1 and "</q>>" not in row
            # XML 1.1 allows references to control characters, and so they are read.
            is_one_row &= not re.search("&#(x[E9]|9);", row)
            lines += [row, f'<q n="{len(lines)}"/>'] * is_one_row
    found = decode(cut_at_random("\n".join([*lines, "</f>"]).encode(), chance))
    assert [each for each in found if isinstance(each[1], tuple)] == [(n + 2, (None, n)) for n in range(0, 400, 2)]
    assert [line for line, cause in found if isinstance(cause, str)] == list(range(1, 400, 2))


def test_garbage_reads_the_same_however_it_is_cut():
    chance = random.Random(0)
    parts = [
        "<q>",
        "</q>",
        "<q/>",
        "<a>",
        "</a>",
        "<q n='",
        "'",
        "<",
        ">",
        "&",
        "\n",
        "\n\\sync\n",
        "1",
        "<!-- -->",
        "<!x>",
    ]
    for _ in range(40):
        data = ("<q/>" + "".join(chance.choices(parts, k=40)) + "'''>").encode()
        assert decode(cut_at_random(data, chance, 3)) == decode(data), data


@pytest.mark.parametrize(
    ("row", "column", "expected"),
    [
        ("<q><tradeId>1</tradeId></q>", Column("trade_id", INTEGER), 1),
        ("<q><m:t>no</m:t><t>yes</t></q>", Column("t", TEXT), "yes"),
        ("<q xmlns:t='urn:t'><x><t>no</t></x><t>yes</t></q>", Column("t", TEXT), "yes"),
        ("<q d='2026-01-05-05:00'/>", Column("d", DATE), date(2026, 1, 5)),
        ("<q id='1'><id>2</id></q>", Column("@id", INTEGER), 1),
        ("<q><u>C</u> 21\n</q>", Column("q", INTEGER), 21),
        ("<q>\n \n</q>", Column("q", TEXT), None),
        ("<q><t/></q>", Column("t", TEXT), ""),
        ("<q><t xsi:nil='true'/></q>", Column("t", TEXT, default="'x'"), None),
        ("<q/>", Column("t", TEXT, default="'x'"), "x"),
        ("<q><t>\n  a b\n  </t></q>", Column("t", TEXT), "a b"),
        ("<q><t>\n <![CDATA[\na ]]>\n</t></q>", Column("t", TEXT), "\na "),
        ("<q xml:space='preserve'><t>\na\n</t></q>", Column("t", TEXT), "\na\n"),
        ("<q><t>\n a <b>&amp;</b> c\n</t></q>", Column("t", TEXT), "a <b>&amp;</b> c"),
        ("<q><t>a<b>kept</b>and more text</t></q>", Column("t_b", TEXT), "kept"),
        ("<q><t k='0'><i>1</i><i/><i>3</i></t></q>", Column("t", INTEGER.as_array), [1, None, 3]),
        ("<q><t/></q>", Column("t", INTEGER.as_array), []),
        ("<q><t xsi:nil='1'/></q>", Column("t", INTEGER.as_array), None),
    ],
)
def test_what_fills_a_column(row, column, expected):
    assert values(row.encode(), (column,)) == [(expected,)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"<q n='1'><n>2</n></q>", 'several values for column "n"'),
        (b"<q><n><a>1</a><b>2</b></n></q>", "invalid input syntax for type integer"),
        (b"<q a='\xe9'/>", "ENCODING"),
        (b"<q a='&#0;'/>", "not that of a character"),
        (b"<p><n>1</n></q>", "has no start tag"),
        (b"<q><a><![CDATA[x</a></q>", "no end tag"),
        (b"<q>" + b"<a>" * 200 + b"</a>" * 200 + b"</q>", "100 elements deep"),
        (b"<q><a>" + b"x" * 3 * MAX_ROW_BYTES + b"</a></q>", "longer than 1 MiB"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_row_costs_only_itself(row, cause):
    before, refused, after = values(b"<q n='1'/>" + row + b"<q n='2'/>")
    assert (before, after) == ((None, 1), (None, 2))
    assert cause in refused


def test_an_endless_comment_takes_bounded_memory_and_hides_its_rows():
    decoder = decoder_for(PAIR, xml_layout(), True)
    for piece in (b"<!--", *[b"<q/>\n" * 100_000] * 8, b"-"):
        assert not list(decoder.feed(piece))
        assert len(decoder.save()["cutter"][0]) <= MAX_ROW_BYTES
    assert [each.row_lines.tolist() for each in decoder.feed(b"-><q/>")] == [[800_001]]
    with pytest.raises(SqlError, match="never ends"):
        decode(b"<q/><!-- <q/>")


def test_each_document_is_read_in_its_own_encoding():
    def document(encoding, codec=None):
        quoted = "<![CDATA[<?xml version='1.0' encoding='koi8-r'?>]]>"
        return f"<?xml version='1.0' encoding='{encoding}'?><q><x>{quoted}</x><a>é€</a></q>".encode(codec or encoding)

    several = document("windows-1252") + document("UTF-8") + document("ISO-8859-15") + document("utf-16", "utf-8")
    assert values(several) == values(bytewise(several)) == [("é€", None)] * 4
    for data in (document("utf-16"), document("latin1", "utf-8-sig")):
        assert values(bytewise(data)) == [("é€", None)]
    assert values(document("latin1", "utf-8"), encoding="utf8") == [("é€", None)]


def test_a_row_name_that_never_occurs_is_an_error_that_names_the_elements():
    for ending in (b"", b"\n\\.\n"):
        with pytest.raises(SqlError, match=r'no element "q".*the elements seen are feed, Quote, price$'):
            decode(b"<feed><!-- <no> --><Quote><price>1</price></Quote></feed>" + ending)
    with pytest.raises(SqlError, match="may not be XML"):
        decode(b"a,1\n")
    assert decode(b"<?xml version='1.0'?>\n<feed xmlns='urn:x'>\n</feed>\n") == []


def test_a_producers_open_row_is_cut_off_with_all_that_it_holds():
    assert values(b"<q n='1'/><q><q n='2'/>", numbered=True) == [(None, 1), CUT_OFF]
    assert values(b"<q n='1'/><q><n>2", clean=False) == [(None, 1), CUT_OFF]


def test_send_cuts_between_rows_so_that_any_segment_can_start_a_connection():
    expected = [each for each in decode(UNTIDY) if each[1] != "\\sync"]
    found = [
        (segment.first_line + line - 1, value)
        for segment in segments(cut_at_random(UNTIDY, random.Random(0), 60), xml_layout())
        for line, value in decode(segment.data, encoding="utf8")
    ]
    assert found == expected


def test_a_samples_fields_get_names_that_read_them():
    sample = b"""<f><q id="1" xmlns:m="u"><id>2</id><t>a</t><m:t>b</m:t><m:by>c</m:by><at x="3"/><e/>own</q><q><t"""
    expected = {"q": "own", "@id": "1", "id": "2", "t": "a", "m_t": "b", "by": "c", "at_x": "3", "e": ""}
    assert sample_texts(sample, xml_layout()).to_pylist() == [expected]


def test_a_row_whose_fields_fill_no_column_is_refused():
    empty, wrapper, row = values(b'<q xmlns="urn:x"/><q><q n="1"/><q n="2"/></q><q n="3"><q/></q>')
    assert (empty, row) == ((None, None), (None, 3))
    assert "fills a column; check the option ROW" in wrapper
