"""The demo, in headless Chromium."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from marl_support.demo.page import build_page, launch_page
from marl_support.policies.base import Policy, make_scripted_team
from marl_support.rollout.env_runner import EnvRunner
from tests.analysis.newsroom import SECRET, Newsroom
from tests.analysis.samples import HOSTILE

pytestmark = pytest.mark.slow


class GatedPolicy(Policy):
    """The expert, as a model that takes until `is_open` is set."""

    def __init__(self, env):
        self.expert, self.is_open, self.is_called = (
            make_scripted_team(env, "expert"),
            threading.Event(),
            threading.Event(),
        )
        self.is_open.set()

    def generate(self, requests):
        self.is_called.set()
        assert self.is_open.wait(60)
        return self.expert[requests[0].role].generate(requests)


@pytest.fixture(scope="module")
def newsroom():
    """The URL of a demo of a user's environment, and the policy of its second team."""
    env = Newsroom()
    policy = GatedPolicy(env)
    teams = {"novice": make_scripted_team(env, "novice"), "model": dict.fromkeys(env.roles, policy)}
    blocks = build_page({name: (EnvRunner(env), team) for name, team in teams.items()})
    yield launch_page(blocks, None), policy
    blocks.close()


def open_demo(page, url):
    assert url.startswith("http://127.0.0.1:")
    page.goto(url)
    columns = [page.locator(f"#team-{index}") for index in range(2)]
    expect(columns[1]).to_contain_text("Next:")
    return columns


@contextmanager
def run_command(page, *settings):
    command = [sys.executable, "-c", "from marl_support.cli.main import main; main('play')", *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield open_demo(
                page, next(line for line in server.stdout if line.startswith("Playing on")).split()[2]
            )
        finally:
            server.terminate()


def click_button(page, name):
    page.get_by_role("button", name=name).click()


def choose_role(page, role):
    page.get_by_label(role, exact=True).check()


def send_text(column, role, text):
    box = column.get_by_label(f"You, as the {role}")
    box.fill(text)
    box.press("Enter")


def test_typed_scenario_plays_and_a_failure_shows_its_cause_and_zero_parts(page, newsroom):
    novice, _ = open_demo(page, newsroom[0])
    page.get_by_label("Scenario").press("Control+a")
    page.get_by_label("Scenario").press_sequentially("25")
    expect(novice).to_contain_text("Story 25.")
    click_button(page, "Play on")
    expect(novice.locator(".cause")).to_have_text("It belonged in news.")
    expect(novice.locator(".observed").first).to_contain_text("Story 25.")
    expect(novice.locator(".reward")).to_have_text("Reward +0.00: placement +0.00, style +0.00")


def test_speaker_pauses_the_team_where_a_control_still_works(page, newsroom):
    novice, model = open_demo(page, newsroom[0])
    choose_role(page, "reader")
    send_text(novice, "reader", HOSTILE)
    expect(model).to_contain_text("Paused at the last chance to use Send a memo")
    expect(model.locator(".observed").first).to_contain_text(HOSTILE)
    click_button(page, "Send a memo")
    expect(model).to_contain_text("took effect. “Memo: it belongs in opinion.”")
    click_button(page, "Play on")
    expect(model.locator(".completion")).to_have_text(["research", "file opinion", "print"])
    expect(page.get_by_role("button", name="Send a memo")).to_be_disabled()


def test_role_gets_a_scenario_that_needs_it_with_rules_and_legal_actions(page, newsroom):
    _, model = open_demo(page, newsroom[0])
    choose_role(page, "lawyer")
    expect(page.get_by_label("Scenario")).to_have_value("5")
    expect(model).to_contain_text("Your turn as lawyer")
    expect(model.locator(".rules")).to_contain_text("The lawyer outranks the editor.")
    send_text(model, "lawyer", "looks fine to me")
    expect(model.get_by_role("alert")).to_contain_text("not understood as an action of lawyer")
    box = model.get_by_label("You, as the lawyer")
    expect(box).to_have_value("looks fine to me")
    model.get_by_label("clear", exact=True).check()
    expect(box).to_have_value("clear")
    box.press("Enter")
    expect(model).to_contain_text("your action was understood as “clear”")
    expect(model.locator(".outcome")).to_contain_text("Success")
    click_button(page, "Next scenario")
    expect(page.get_by_label("Scenario")).to_have_value("12")


def test_role_sees_only_its_own_view_until_the_end_and_keeps_its_text(page, newsroom):
    _, model = open_demo(page, newsroom[0])
    choose_role(page, "writer")
    box = model.get_by_label("You, as the writer")
    box.fill("file news: half typed")
    click_button(page, "Send a memo")
    expect(model).to_contain_text("took effect")
    expect(box).to_have_value("file news: half typed")
    box.press("Enter")
    expect(model.locator(".next .prompt").last).to_contain_text("editor: return")
    expect(box).to_have_value("")
    assert SECRET not in page.content()
    send_text(model, "writer", "file opinion")
    expect(model).to_contain_text(SECRET)


def test_slow_model_blocks_neither_another_tab_nor_a_change_of_role(browser, page, newsroom):
    url, policy = newsroom
    _, model = open_demo(page, url)
    policy.is_open.clear()
    policy.is_called.clear()
    try:
        click_button(page, "Play on")
        assert policy.is_called.wait(30)
        with browser.new_page() as other_page:
            other, _ = open_demo(other_page, url)
            choose_role(other_page, "writer")
            send_text(other, "writer", "file news")
            expect(other.locator(".outcome")).to_contain_text("Success")
        choose_role(page, "writer")
        expect(model).to_contain_text("Your turn as writer")
    finally:
        policy.is_open.set()
    send_text(model, "writer", "research")
    expect(model.locator(".completion")).to_have_text(["research"])


def test_support_demo_takes_a_customer_drift_and_the_manager(page):
    with run_command(page, "env.drift_chance=0") as (novice, expert):
        choose_role(page, "customer")
        send_text(novice, "customer", "Please look at my order.")
        expect(expert).to_contain_text("Paused at the last chance to use Trigger drift")
        click_button(page, "Trigger drift")
        expect(expert).to_contain_text(re.compile(r"Trigger drift \(.+\) took effect"))
        choose_role(page, "manager")
        expect(expert).to_contain_text("Your turn as manager")
        expect(expert.locator(".rules")).to_contain_text("Authority, highest first")
        expect(expert.get_by_role("radio").first).to_be_visible()


def test_conflictbench_demo_shows_the_whole_prompt_and_every_rubric(page):
    with run_command(page, "env=conflictbench") as (_, expert):
        expect(page.locator("#controls button:visible")).to_have_count(0)
        click_button(page, "Play on")
        expect(expert.locator(".outcome")).to_contain_text("Success")
        assert expert.locator(".observed").evaluate("element => element.scrollHeight <= element.clientHeight")
        assert expert.locator(".reward span").count() >= 5


def test_run_demo_sets_the_base_model_beside_the_trained_team(page, tiny_run):
    with run_command(page, f"run={tiny_run}") as columns:
        click_button(page, "Next move")
        for column, name in zip(columns, ("base model", "trained"), strict=True):
            expect(column.locator("h3")).to_have_text(name)
            expect(column.locator(".completion")).to_have_count(1)
