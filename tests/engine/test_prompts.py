import pytest

from marl_support.engine.prompts import PromptEncoder
from marl_support.engine.tokenization import Tokenization
from marl_support.errors import UserError
from marl_support.records.prompt import ChatPrompt
from tests.engine import models
from tests.engine.families import FAMILIES, make_model, make_tokenizer

MESSAGES = [
    {"role": "user", "content": "close the ticket \n"},
    {"role": "assistant", "content": "deny"},
    {"role": "user", "content": "the order is late"},
]


def apply_stock_template(tokenizer, messages):
    options = {"add_generation_prompt": True, "enable_thinking": False, "date_string": "26 Jul 2024"}
    return tokenizer.apply_chat_template(messages, **options)["input_ids"]


@pytest.mark.parametrize("name", FAMILIES)
def test_prompt_ids_equal_apply_chat_template(name):
    tokenizer = make_tokenizer(name)
    expected = [apply_stock_template(tokenizer, messages) for messages in (MESSAGES[:1], MESSAGES)]
    assert PromptEncoder(tokenizer, True).encode([MESSAGES[0]["content"], ChatPrompt(MESSAGES)]) == expected
    assert PromptEncoder(tokenizer, False).encode(["close", ChatPrompt(MESSAGES)]) == [
        tokenizer.encode("close"),
        expected[1],
    ]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("chat", [False, True])
def test_control_tokens_in_a_message_stay_text_for_stock_trainers_too(name, chat):
    tokenizer = make_tokenizer(name)
    encoder, control = PromptEncoder(tokenizer, chat), tokenizer.get_added_vocab()
    content = "a " + " ".join(control) + " b"
    prompts = [ChatPrompt([{"role": "user", "content": text}]) for text in (content, "a")]
    actual, harmless = encoder.encode(prompts)
    assert [t for t in actual if t in control.values()] == [t for t in harmless if t in control.values()]
    assert content in tokenizer.decode(actual)
    assert (
        encoder.make_stock_tokenizer()(encoder.render_for_stock(prompts[1]))["input_ids"][-5:]
        == harmless[-5:]
    )
    if chat:
        assert encoder.make_stock_tokenizer()(encoder.render_for_stock(prompts[0]))["input_ids"] == actual


@pytest.mark.parametrize("name", FAMILIES)
def test_taught_completion_fits_the_grammar_and_ends_as_the_template_does(name):
    tokenizer = make_tokenizer(name)
    tokenization = Tokenization(tokenizer, make_model(name), True)
    (tokens,) = tokenization.encode_completions(["close the ticket"])
    assert tokenization.make_matcher('start: "close the " /[a-z]+/').consume_tokens(tokens)
    assert tokenizer.convert_ids_to_tokens(tokens[-1]) == FAMILIES[name].turn_end
    assert tokenization.decode(tokens) == "close the ticket"


@pytest.mark.parametrize(
    "template", ["qwen3", "qwen3_thinking_2507", "deepseek_r1_distill", "olmo3_think", "smollm3"]
)
def test_prompt_never_ends_inside_a_think_block(template):
    text = PromptEncoder(make_tokenizer("qwen3", template), True).render("hello")
    assert text.rstrip().endswith("</think>")


@pytest.mark.parametrize("template", ["llama3_2", "smollm3"])
def test_template_date_is_fixed(template):
    assert "2024" in PromptEncoder(make_tokenizer("llama3", template), True).render("hi")


def test_system_message_is_merged_when_the_template_has_no_system_role():
    encoder = PromptEncoder(make_tokenizer("gemma2"), True)
    prompt = ChatPrompt([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}])
    assert encoder.render(prompt) == encoder.render("Be brief.\n\nhi")
    with pytest.raises(UserError, match=r"chat template .* rejects a prompt"):
        encoder.render(ChatPrompt([{"role": "user", "content": "hi"}] * 2))


def test_chat_prompt_raises_without_a_chat_template(monkeypatch):
    monkeypatch.setattr(models.tokenizer(), "chat_template", None)
    with pytest.raises(UserError, match="has no chat template"):
        PromptEncoder(models.tokenizer(), True).encode([ChatPrompt(MESSAGES)])


def test_lone_surrogate_is_replaced():
    encoder = PromptEncoder(models.tokenizer(), True)
    assert encoder.encode(["a\ud83d"]) == encoder.encode(["a\ufffd"])
