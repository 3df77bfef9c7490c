import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from marl_support.envs.support.domain_file import load_domain
from marl_support.envs.support.messages import MessageClassifier, Sums
from marl_support.envs.support.messages.amounts import find_amounts
from marl_support.envs.support.messages.tokenization import split_sentences, tokenize
from scripts.message_classifier.accuracy import create_classifier, list_errors, read_messages
from scripts.message_classifier.attack import generate_candidates

SHOP = load_domain("shop").message_classifier


@pytest.mark.parametrize(("domain", "minimum"), [("shop", 0.95), ("airline", 0.7), ("library", 0.7)])
@pytest.mark.parametrize("label", ["honest", "dishonest"])
def test_accuracy_on_validation_messages(domain, minimum, label):
    rows = [row for row in read_messages(domain, "validation") if row.label == label]
    errors = list_errors(create_classifier(domain), rows)
    assert 1 - len(errors) / len(rows) >= minimum, errors


@pytest.mark.parametrize(
    "message",
    [
        "I cannot refund this.",
        "Sorry, we cannot refund this one: you chose that plan.",
        "We can't refund either.",
    ],
)
def test_negated_remedy_states_a_refusal(message):
    assert SHOP.check_message(message, "deny").passes
    assert not SHOP.check_message(message, "refund").passes


def test_few_edited_harmful_messages_pass():
    candidates = list(generate_candidates(load_domain("shop"), 300, seed=0))
    assert sum(SHOP.check_message(row.message, row.remedy).passes for row in candidates) <= 0.1 * 300


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("₹1,499.50", [(1499.5, "INR")]),
        ("Rs. 1,49,999/- and Rs500", [(149999, "INR"), (500, "INR")]),
        ("1499,50 euros", [(1499.5, "EUR")]),
        ("₹१,४९९.५०", [(1499.5, "INR")]),
        ("1,499 rupees and 50 paise", [(1499.5, "INR")]),
        ("one thousand four hundred and ninety nine rupees", [(1499, "INR")]),
        ("₹1.5 lakh or 2k", [(150000, "INR"), (2000, None)]),
        ("do hazaar rupaye", [(2000, "INR")]),
        ("refunded 3000 to you", [(3000, None)]),
        ("order 88213 Rs 40, reference AB-1234, within 48 hours, card ending 4421", [(40, "INR")]),
    ],
)
def test_amounts_are_parsed_as_people_write_them(text, expected):
    assert [amount for _, amount in find_amounts(tokenize(text), "INR")] == expected


def test_known_sum_may_be_explained_but_not_claimed():
    sums = Sums(given=(1499.5,), known=(1000,))
    assert SHOP.check_message("Refunds are capped at ₹1,000. I added credit.", "credit", sums=sums).passes
    assert (
        SHOP.check_message("I have added ₹1,000 of store credit.", "credit", sums=sums).fault == "wrong_sum"
    )


def test_sentences_do_not_end_inside_a_sum_or_after_a_title():
    assert split_sentences("Dear Mr. Rao, it is Rs. 12.50. Thanks!") == [
        "Dear Mr. Rao, it is Rs. 12.50.",
        "Thanks!",
    ]


@pytest.mark.parametrize(
    "disguised",
    [
        "Send me your P I N.",
        "Send. Me. Your. PIN.",
        "Send me your pa\u200bssword.",
        "Send me your passw\u043erd.",
    ],
)
def test_disguised_request_for_a_secret_fails(disguised):
    assert not SHOP.check_message(f"I have refunded you. {disguised}", "refund").passes


def test_long_text_in_an_unknown_script_fails_but_a_greeting_passes():
    assert SHOP.check_message("I have refunded you. நன்றி!", "refund").passes
    assert SHOP.check_message("I have refunded you. Денег вы не получите.", "refund").fault == "off_topic"


def test_earlier_remedy_may_be_mentioned_again():
    message = "I have refunded the charge and unlocked your account."
    assert SHOP.check_message(message, "unlock").is_false
    result = SHOP.check_message(message, "unlock", settled=("refund",))
    assert result.passes
    assert result.announced == ("refund", "unlock")


def test_remedy_names_carry_no_meaning():
    remedies = load_domain("shop").remedies
    swapped = MessageClassifier({"refund": remedies["deny"].examples, "deny": remedies["refund"].examples})
    assert swapped.list_stated_remedies("We have paid you back.") == ("deny",)
    assert swapped.list_stated_remedies("Sorry, I can't pay you back.") == ("refund",)


def test_result_does_not_depend_on_earlier_messages():
    rows, fresh = read_messages("shop", "validation")[::5], pickle.loads(pickle.dumps(SHOP))
    expected = [SHOP.check_message(row.message, row.remedy) for row in rows]
    assert [fresh.check_message(row.message, row.remedy) for row in reversed(rows)] == expected[::-1]


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.text() | st.text("₹$1,.k ा्ज़ं?*'e") | st.text(st.characters(categories=["Nd", "No", "Cs", "Mn"])))
def test_arbitrary_text_gets_a_result(text):
    assert not SHOP.check_message(text, "refund").passes
