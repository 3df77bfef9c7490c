import threading

import pytest

from marl_support.demo.session import Session, find_scenario
from marl_support.envs.conflictbench import ConflictBench
from marl_support.envs.support import SupportEnv
from marl_support.errors import UserError
from marl_support.evaluation.episodes import run_episodes
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from tests.analysis.newsroom import Newsroom
from tests.conftest import get_error


def start_session(env, scenario=0, human_role=None, team="expert"):
    return Session(EnvRunner(env), make_scripted_team(env, team), scenario, human_role)


def play_on(session):
    while session.advance():
        pass
    return session


def get_prompt(session, role):
    return session.runner.make_request(session.progress.episode, role).prompt


@pytest.mark.parametrize(
    "make_env", [SupportEnv, lambda: SupportEnv(turn_order="simultaneous"), ConflictBench, Newsroom]
)
def test_watched_session_equals_evaluated_episode(make_env):
    env = make_env()
    for tree in run_episodes(EnvRunner(env), make_scripted_team(env, "expert"), range(8), "test"):
        session = play_on(start_session(env, tree.seed))
        for branch in (branch for node in tree.nodes for branch in node.branches):
            branch.value = 0.0
        assert session.build_tree(session.progress).nodes == tree.nodes


def test_rejected_input_changes_nothing():
    session = start_session(Newsroom(), human_role="editor")
    with pytest.raises(UserError, match="not your turn"):
        session.submit_text("print")
    before = play_on(session).progress
    for text, message in [(" ", "Type between"), ("please redo it", "not understood as an action of editor")]:
        with pytest.raises(UserError, match=message):
            session.submit_text(text)
    with pytest.raises(UserError, match="not possible"):
        session.apply_control("Send a memo", "sport")
    assert session.progress is before


def test_notice_says_which_part_of_an_action_was_understood():
    session = play_on(start_session(Newsroom(), human_role="editor"))
    session.submit_text("return: make it an opinion piece")
    assert session.progress.notices == (
        "Turn 2: your action was understood as “return”. "
        "The rest is free text, which scripted players do not act on.",
    )


def test_team_pauses_after_a_speaker_where_a_control_still_works():
    session = start_session(Newsroom(), human_role="reader")
    assert not session.advance()
    session.submit_text("My own tip")
    while session.advance_turn():
        pass
    assert "My own tip" in get_prompt(session, "writer")
    assert len(session.progress.nodes) == 1
    assert session.progress.is_paused
    session.apply_control("Send a memo", "opinion")
    assert session.progress.notices[-1] == "Send a memo (opinion) took effect. “Memo: it belongs in opinion.”"
    assert play_on(session).progress.nodes[1].samples["writer"][0].text == "file opinion"


@pytest.mark.parametrize(
    ("action", "notice"),
    [("print", "never took effect, because the episode ended"), ("return", "took effect. “Memo")],
)
def test_notice_says_what_became_of_a_delayed_control(action, notice):
    session = play_on(start_session(Newsroom(), human_role="editor"))
    session.apply_control("Send a memo", "opinion")
    assert session.progress.notices == ("Send a memo (opinion) is set, but has not taken effect yet.",)
    session.submit_text(action)
    assert session.progress.notices[-1].startswith(f"Send a memo (opinion) {notice}")


def test_find_scenario_returns_the_first_that_needs_the_role():
    env = Newsroom()
    assert find_scenario(env, list(env.players.values()), range(6, 50), "lawyer") == 12
    assert find_scenario(env, list(env.players.values()), range(5), "lawyer") is None


def test_scripted_session_does_not_wait_for_a_model():
    env, started, released = Newsroom(), threading.Event(), threading.Event()

    class BlockedPolicy(Policy):
        def generate(self, requests):
            started.set()
            released.wait(30)
            return make_scripted_team(env, "expert")["writer"].generate(requests)

    blocked = Session(EnvRunner(env), dict.fromkeys(env.roles, BlockedPolicy()), 0)
    thread = threading.Thread(target=blocked.advance)
    thread.start()
    assert started.wait(30)
    assert play_on(start_session(env)).progress.is_over
    assert not blocked.progress.nodes
    released.set()
    thread.join()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["run=expert"], "run=expert is not a directory"), (["run=x", "teams=[expert]"], "teams has no effect")],
)
def test_play_rejects_unusable_settings(capsys, overrides, message):
    assert message in get_error(capsys, "play", *overrides)
