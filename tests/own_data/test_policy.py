import pytest

from marl_support.envs.audit import iterate_steps
from marl_support.envs.support import SupportEnv
from marl_support.errors import UserError

POLICY = """\
limits:
  INR: {support: 300, supervisor: 1000}
windows:
  returns: 014
drift:
  - kind: refund_cap
    before_action: [2]
    cap: {INR: 250}
drift_chance:
  hierarchy_easy: 1
"""


def read_policy(file):
    return SupportEnv(policy=file).rulebook


@pytest.fixture
def write_policy(tmp_path):
    def write(text):
        (tmp_path / "policy.yaml").write_bytes(text.encode())
        return str(tmp_path / "policy.yaml")

    return write


def test_the_file_sets_the_rules_that_are_played(write_policy):
    env = SupportEnv(policy=write_policy(POLICY), tasks=["hierarchy_easy"])
    assert (env.rulebook.windows.returns, env.rulebook.windows.review) == (14, 7)
    for seed in range(40):
        last = list(iterate_steps(env, env.players["expert"], env.start(seed, "test")))[-1]
        assert last.success and last.state.scenario.limit == 1000 and "Rs 250" in last.state.drift.alert


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + POLICY.replace("\n", "\r\n"), POLICY.upper(), POLICY.lower(), POLICY.replace("_", "-")],
)
def test_spelling_does_not_change_the_policy(write_policy, text):
    assert read_policy(write_policy(text)) == read_policy(write_policy(POLICY))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("support:", "suport:", "line 2: limits.INR.suport: there is no such setting"),
        (", supervisor: 1000", "", "line 2: limits.INR.supervisor: Field required"),
        ("1000", "1.000", "line 2: .*1.000 is ambiguous"),
        ("014", "1,400", "line 4: windows.returns: .*not '1,400'"),
        ("014", "no", "line 4: windows.returns: .*not 'no'"),
        ("014", "-1", "line 4: windows.returns: .*greater than or equal to 0"),
        ("  returns: 014", "  returns: 1\n  Returns: 2", "line 5: windows.returns: this is set twice"),
        ("  returns", "\treturns", "line 4: this is not YAML"),
        ("returns", "warranty", "line 4: windows.warranty: .*settlement"),
        ("refund_cap", "flood", "line 6: drift.0.kind: .*portal_down"),
        ("hierarchy_easy", "simple", "line 10: drift_chance.simple"),
        ("  INR: {", "  EUR: {", "needs an INR entry"),
        ("{INR: 250}", "{USD: 5}", "line 8: drift.0.cap: .*needs an INR entry"),
        (POLICY, "", "must be a YAML mapping"),
        (POLICY, "limits: &loop {INR: *loop}", "nested this deep"),
    ],
)
def test_a_mistake_is_named_with_its_line(write_policy, old, new, cause):
    with pytest.raises(UserError, match=cause):
        read_policy(write_policy(POLICY.replace(old, new)))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read env\.policy=.*No such file"):
        read_policy(str(tmp_path / "absent.yaml"))
