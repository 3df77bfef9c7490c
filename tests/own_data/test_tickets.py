import csv
import io
import json
from random import Random

import openpyxl
import pytest

from marl_support.config.composition import compose
from marl_support.config.env_factory import build_runner, normalize_invocation
from marl_support.envs.support import SupportEnv, ticket_rows
from marl_support.envs.support.ticket_amounts import find_decimal_separators, parse_amount
from marl_support.envs.support.ticket_file import get_split
from marl_support.errors import UserError
from marl_support.evaluation.episodes import compute_result, run_episodes
from marl_support.policies.base import make_scripted_team
from marl_support.rollout.env_runner import EnvRunner

HEADER = ["text", "category", "amount"]
ROWS = [[f'Café billed €{n} twice, "again"; why?', "Dup Charge", "1499.5"] for n in range(20)]
ROWS += [[f"Cannot log in, day {n}", "lockout", ""] for n in range(20)]
RECORDS = [
    {"text": text, "category": name, "amount": float(amount or 0) or None} for text, name, amount in ROWS
]


def format_table(rows=ROWS, header=HEADER, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def format_workbook(*sheet_names):
    workbook, content = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Exported in March"])
    for name in sheet_names:
        sheet = workbook.create_sheet(name)
        for cells in [["Tickets"], [], HEADER, *(list(record.values()) for record in RECORDS)]:
            sheet.append(cells)
    workbook.save(content)
    return content.getvalue()


@pytest.fixture
def load_env(tmp_path):
    def load(content, name="tickets.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return SupportEnv(
            tickets=str(tmp_path / name), category_map={"dup_charge": "double_charge"}, **settings
        )

    return load


def list_openings(env):
    return [opening for openings in env.openings.splits.values() for opening in openings]


EQUIVALENT_FILES = {
    "bom.csv": "\ufeff" + format_table(),
    "cr.csv": format_table(lineterminator="\r"),
    "windows_1252.csv": format_table().encode("cp1252"),
    "unicode_text.txt": format_table(delimiter="\t").encode("utf-16"),
    "unquoted.tsv": "\n".join(map("\t".join, [HEADER, *ROWS])),
    "european.csv": "sep=;\n" + format_table([[t, c, a and "1.499,50"] for t, c, a in ROWS], delimiter=";"),
    "title.csv": "March export\n\n"
    + format_table([[t, c.upper(), a or "N/A"] for t, c, a in ROWS], [" Text", "CATEGORY ", "Amount (INR)"])
    + ",,\n",
    "reordered.csv": format_table(
        [["7", a, c, t.replace(" ", "\n", 1)] for t, c, a in ROWS[::-1]], ["id", *HEADER[::-1]]
    ),
    "helpdesk.csv": format_table(
        [[*row, "Closed"] for row in ROWS], ["Description", "Type", "Amount", "Status"]
    ),
    "lines.jsonl": "\n\n".join(map(json.dumps, RECORDS)),
    "array.json": json.dumps(RECORDS, indent=1),
    "workbook.xlsx": format_workbook("Data"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_file_gives_the_same_tickets_and_fingerprint(load_env, name):
    actual, expected = load_env(EQUIVALENT_FILES[name], name), load_env(format_table())
    assert actual.openings.splits == expected.openings.splits and len(list_openings(actual)) == len(ROWS)
    assert actual.get_fingerprint_data() == expected.get_fingerprint_data()


@pytest.mark.parametrize("text", ["€5 £", "\x1b[0m café ₹1,499 encoding=cp1252", "मेरा ऑर्डर 😀😀😀 !!!???"])
def test_utf8_is_never_read_as_windows_1252(load_env, text):
    assert list_openings(load_env(format_table([[text, "lockout", ""]])))[0].text == text


def test_quotes_in_unquoted_tab_separated_text_do_not_merge_rows(load_env):
    texts = ['"Locked out', "Still locked out", 'Help me"', '"Urgent" is an understatement']
    env = load_env("text\tcategory\n" + "".join(f"{text}\tlockout\n" for text in texts), "tickets.tsv")
    assert {opening.text for opening in list_openings(env)} == set(texts)


def test_column_map_selects_and_ignores_columns(load_env):
    header = ["Complaint", "Queue", "Order total (USD)", "text", "Age days"]
    column_map = {"text": "complaint", "category": "Queue", "amount": "Order total (USD)", "age_days": None}
    env = load_env(format_table([["Hello", "lockout", "12", "other", "old"]], header), column_map=column_map)
    (opening,) = list_openings(env)
    assert (opening.text, opening.facts.amount, opening.facts.currency) == ("Hello", 12, "USD")


def test_skipped_rows_and_unused_columns_are_reported(load_env, caplog):
    rows = [*ROWS, ["", "lockout", "5"], ["Hi", "Pets", "bad"], ["Ho", "Pets", ""]]
    env = load_env(
        format_table([[*row, "Closed"] for row in rows], ["text", "category", "Refund amount", "Status"])
    )
    assert len(list_openings(env)) == len(ROWS)
    for notice in (
        "skipped 3 of 43 rows",
        "1 with no text",
        "'Pets' (2)",
        "'Refund amount' is not",
        "'Status' is not",
    ):
        assert notice in caplog.text


def test_clean_file_reports_nothing(load_env, caplog):
    load_env(format_table())
    assert not caplog.text


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        *(
            (cell, (123456.5, None))
            for cell in ("123456.500", "123456,50", "1,23,456.50", "123.456,5", "123 456,50")
        ),
        *((cell, (1499, "INR")) for cell in ("₹1,499", "Rs. 1,499.00", "Rs.1499/-", "1499 inr")),
        ("Rs.50", (50, "INR")),
        ("25,000", (25000, None)),
        ("12,50\u00a0€", (12.5, "EUR")),
        (1.499, (1.5, None)),
    ],
)
def test_typed_amount_is_parsed(cell, expected):
    assert parse_amount(cell, set()) == expected


@pytest.mark.parametrize(
    "cell",
    [
        "-500",
        "₹-500",
        "(500)",
        "500-",
        "2 lakh",
        "5k",
        "1.499",
        "1.499.50",
        "14 99",
        "10-20",
        "1e3",
        "0",
        "free",
    ],
)
def test_amount_that_could_be_misread_is_rejected(cell):
    with pytest.raises(ValueError, match="amount"):
        parse_amount(cell, set())


def test_column_with_decimal_commas_groups_thousands_with_a_point():
    separators = find_decimal_separators(["12,50", "1.499", None])
    assert parse_amount("1.499", separators) == (1499, None)
    with pytest.raises(ValueError, match="ambiguous"):
        parse_amount("1,499", separators)


def test_split_of_a_message_depends_only_on_that_message(load_env):
    def map_splits(rows):
        splits = load_env(format_table(rows)).openings.splits
        return {opening.text: split for split, openings in splits.items() for opening in openings}

    more_rows = [[f"Message {n}", "lockout", ""] for n in range(960)]
    repeats = [[f"{text.upper()}!", "otp_failure", ""] for text, _, _ in ROWS]
    before, after = map_splits(ROWS), map_splits(more_rows + repeats + ROWS[::-1])
    assert all(after[text] == after[f"{text.upper()}!"] == split for text, split in before.items())
    fractions = [list(after.values()).count(split) / len(after) for split in ("train", "validation", "test")]
    assert fractions == pytest.approx([0.7, 0.1, 0.2], abs=0.04)


@pytest.mark.parametrize(
    ("own_split", "drawn_in"), [("train", "train"), ("validation", "test"), ("test", "test")]
)
def test_message_of_a_tiny_file_serves_one_split_and_empty_ones_are_reported(
    load_env, caplog, own_split, drawn_in
):
    row = next(row for row in ROWS if get_split(row[0]) == own_split)
    source = load_env(format_table([row])).openings
    assert [split for split in source.splits if source(Random(0), split, ("lockout",)).text == row[0]] == [
        drawn_in
    ]
    assert caplog.text.count("uses the domain's own") == 2


@pytest.mark.parametrize("task", ["easy", "nightmare", "hierarchy_medium", "hierarchy_hard"])
def test_expert_solves_the_users_tickets(load_env, task):
    env = load_env(format_table(), tasks=[task])
    trees = list(run_episodes(EnvRunner(env), make_scripted_team(env, "expert"), range(40), "test"))
    assert compute_result(trees).success == 1
    for tree in trees:
        assert any(
            opening.text in tree.nodes[0].prompts["support"] for opening in env.openings.splits["test"]
        )


def test_facts_fix_the_records(load_env):
    rows = [[f"UPI {n}", "upi_failure", "Debited without order", "12.5", "usd", "9"] for n in range(9)]
    header = ["text", "category", "status", "amount", "currency", "Age (days)"]
    env = load_env(format_table(rows, header), tasks=["easy"])
    assert list_openings(env)[0].facts == ("debited without order", 12.5, "USD", 9)
    (tree,) = run_episodes(EnvRunner(env), make_scripted_team(env, "expert"), [0], "train")
    assert any("12.50" in prompt for node in tree.nodes for prompt in node.prompts.values())


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x" * 2001 + ",lockout", "line 4: the text has 2001 characters"),
        ("Hello,lockout,1.499", "line 4: amount '1.499'"),
        ("Hello,lockout,5,EUR", "line 4: the policy has no limits in EUR"),
        ("Hello,lockout,₹5,USD", "line 4: amount '₹5' is not in the row's currency"),
        ("Hello,lockout,,USD", "line 4: a row in USD needs an amount"),
        ("Hello,lockout,,,odd", "line 4: status 'odd'"),
        ("Hello,lockout,,,,-1", "line 4: age_days '-1'"),
        ("Hello,lockout,,,,,more", "line 4: 7 cells under 6 columns"),
        ('"Hello,lockout', "line 4: .*quotes"),
        ('"Hello,lockout\nBye",lockout', "line 4: a quote that opens here"),
    ],
    ids=lambda value: value[:24],
)
def test_invalid_row_is_reported_with_its_line(load_env, row, cause):
    header = "text,category,amount,currency,status,age_days"
    with pytest.raises(UserError, match=cause):
        load_env(f'{header}\n"Two\nlines",upi_failure,,,debited without order\n{row}\n')


@pytest.mark.parametrize(
    ("content", "name", "column_map", "cause"),
    [
        ("complaint,category\nHello,lockout", "a.csv", None, "no text column.*'complaint'"),
        ("message,body,category\nHello,Hi,lockout", "a.csv", None, "'message' or 'body'"),
        ("text,category,text\nHello,lockout,Hi", "a.csv", None, "'text' or 'text.1'"),
        ("text,category\nHello,Pets", "a.csv", None, "no usable row.*'Pets'"),
        ("text,category\nHello,lockout", "a.csv", {"amount": "Total"}, "column_map.amount=Total"),
        ("text,category\nHello,lockout", "a.csv", {"Body": "text"}, "column_map.Body is not one of"),
        ("text,category,Status\nHello,lockout,Open", "a.csv", {"status": "Status"}, "status 'Open'"),
        ("", "a.csv", None, "no text column"),
        ('{"text": ["Hi"], "category": "lockout"}', "a.jsonl", None, "line 1: text must be text"),
        (format_workbook("May", "June"), "a.xlsx", None, "several sheets: May, June"),
    ],
    ids=lambda value: str(value)[:20] if not isinstance(value, bytes) else "bytes",
)
def test_invalid_file_is_reported_with_its_cause(load_env, content, name, column_map, cause):
    with pytest.raises(UserError, match=cause):
        load_env(content, name, column_map=column_map)


def test_file_above_the_size_limit_is_rejected(load_env, monkeypatch):
    monkeypatch.setattr(ticket_rows, "MAX_MEGABYTES", 1)
    with pytest.raises(UserError, match="1 MiB limit"):
        load_env(format_table() + "\n" * 2**20)


def test_banking77_preset_reads_a_file_with_all_77_intents(tmp_path, caplog):
    def build_env(settings):
        return build_runner(
            normalize_invocation(compose("evaluate", {"env": "banking77", **settings})).values
        ).env

    mapped = list(compose("evaluate", {"env": "banking77"}).values["env"]["category_map"])
    intents = mapped + [f"intent_{n}" for n in range(77 - len(mapped))]
    (file := tmp_path / "intents.csv").write_text(format_table([[f"About {i}", i, ""] for i in intents]))
    assert len(list_openings(build_env({"env.tickets": file}))) == 8
    assert "skipped 69 of 77 rows" in caplog.text and "and 64 more" in caplog.text
    with pytest.raises(UserError, match=r"env\.tickets=FILE"):
        build_env({})
    with pytest.raises(UserError, match="pets is not one of"):
        build_env({"env.tickets": file, "env.category_map": {"intent_0": "pets"}})
