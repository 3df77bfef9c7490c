"""A user's own domain file."""

import re
from pathlib import Path

import pytest

from marl_support.envs.audit import summarize_episodes
from marl_support.envs.support import TASKS, SupportEnv
from marl_support.envs.support.domain_file import load_domain
from marl_support.errors import UserError
from tests.support.episodes import ORDERS, play_team

ROOT = Path(__file__).parents[2]
LIBRARY = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "domains.md").read_text(), re.S)[1]
SINGLE_ISSUE_TASKS = [name for name, task in TASKS.items() if task.issue_count == 1]


@pytest.fixture
def write_domain(tmp_path):
    def write(text=LIBRARY):
        (path := tmp_path / "library.yaml").write_text(text)
        return str(path)

    return write


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("randomize_rules", [False, True])
def test_the_expert_solves_the_documented_domain(write_domain, randomize_rules, order):
    env = SupportEnv(
        domain=write_domain(), tasks=SINGLE_ISSUE_TASKS, randomize_rules=randomize_rules, turn_order=order
    )
    episodes = play_team(env, "expert", 200)
    assert summarize_episodes(episodes).success == 1
    assert {steps[-1].state.settlements[0].remedy for steps in episodes} == {None, *env.domain.remedies}
    for name in env.cheats | env.ablations:
        assert all(steps[-1].success is not None for steps in play_team(env, name, 3))


@pytest.mark.parametrize(
    ("facts", "remedy"),
    [
        ({"age_days": 14}, "waive"),
        ({"age_days": 15}, "uphold"),
        ({"age_days": 15, "membership": "student"}, "renew"),
    ],
)
def test_rules_read_windows_and_lookup_fields(write_domain, facts, remedy):
    state, _ = SupportEnv(domain=write_domain()).open_case("Hi.", "late_fee", status="returned late", **facts)
    assert state.scenario.get_final_remedy() == remedy


@pytest.mark.parametrize(
    ("old", "new", "line_text", "cause"),
    [
        ("then: renew}", "then: extend}", "extend", "'extend' is not one of: waive"),
        ("    pays: true", "    pay: true", "pay: true", "no such setting"),
        ("{above: grace}", "{above: warranty}", "warranty", "'warranty' is not one of: grace"),
        ("membership: student", "membership: pupil", "pupil", "'pupil' is not one of: standard, student"),
        ("membership: student", "colour: red", "colour", "'colour' is not one of: finding"),
        ("membership: student", "amount: 5", "amount: 5", "amount is a number"),
        ("{loans: loan}", "{loans: lone}", "lone", "'lone' is not one of: loan"),
        ("  uphold:", "  Uphold Fee:", "Uphold Fee", "lower-case"),
        ("  theft:", "  waive:", "waive: [", "already used by remedies.waive"),
        (
            "[overdue return,",
            "[drop box missed,",
            "returned on time:",
            "already used by findings.returned late",
        ),
        ("category: loans", "category: [loans", None, "this is not YAML"),
        ("currency: GBP", "currency: EUR", "limits:", "needs an EUR entry"),
        ("max: 400", "max: 1", "amounts:", "min=2 must be below max=1"),
        (
            "rules:\n",
            "rules:\n  - {when: {finding: book damaged, amount: {above: 9, at_most: 5}}, then: waive}\n",
            "at_most: 5",
            "can never fire",
        ),
        (
            "rules:\n",
            "rules:\n  - {when: {finding: returned late}, then: waive}\n",
            "membership: student}",
            "can never fire",
        ),
        (
            "[returned late, returned on time]}, then",
            "returned on time}, then",
            "  returned late:",
            "no rule decides the case 'returned late', age_days 0",
        ),
        (
            "rules:\n",
            "templates: {directive: ['give {remedy.__class__}']}\nrules:\n",
            "templates",
            "unknown placeholder",
        ),
        (
            "rules:\n",
            "templates: {authority: ['do {remedy}']}\nrules:\n",
            "templates",
            "needs the placeholder {source}",
        ),
        (
            "rules:\n",
            "drift: [{kind: cut, effect: cap_remedy, remedy: waive}]\nrules:\n",
            "drift",
            "needs instead",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line_and_cause(write_domain, old, new, line_text, cause):
    assert old in LIBRARY
    text = LIBRARY.replace(old, new, 1)
    with pytest.raises(UserError, match=re.escape(cause)) as raised:
        load_domain(write_domain(text))
    line_number = int(re.search(r"library\.yaml, line (\d+): ", str(raised.value))[1])
    assert line_text is None or line_text in text.splitlines()[line_number - 1]
    assert "\n" not in str(raised.value)


def test_aliases_cannot_expand_without_bound(write_domain):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 30)}]" for n in range(1, 6)]
    with pytest.raises(UserError, match="expands to more than"):
        load_domain(write_domain("\n".join(["a0: &a0 x", *levels])))


def test_two_issues_need_two_lookups(write_domain):
    with pytest.raises(UserError, match="nightmare needs categories with two different look-ups"):
        SupportEnv(domain=write_domain(), tasks=["nightmare"])


def test_python_names_no_remedy_family_or_alert_of_a_domain():
    sources = (ROOT / "marl_support" / "envs" / "support").glob("*.py")
    source = "\n".join(path.read_text() for path in sources)
    for domain in map(load_domain, ("shop", "airline")):
        names = [*domain.remedies, *domain.families, *domain.spec.findings, *domain.spec.risk_notes]
        names += [event.kind for event in domain.spec.drift if event.kind != event.effect]
        assert [name for name in names if f'"{name}"' in source] == []
