"""The report and the Jupyter view, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from marl_support.analysis import TreeView
from marl_support.analysis.report import write_report
from marl_support.envs.support import SupportEnv
from marl_support.policies.base import make_scripted_team
from marl_support.records.run import RunFolder, Summary
from marl_support.records.tree import Branch, Node, Sample, Tree
from marl_support.rollout.collector import collect_rollouts
from marl_support.rollout.env_runner import EnvRunner
from tests.analysis.injected_faults import inject_faults
from tests.analysis.newsroom import Newsroom
from tests.analysis.samples import (
    CAUSE,
    HOSTILE,
    KNOWN_FAULTS,
    fork,
    make_single_tree,
    write_run,
    write_sweep,
)

pytestmark = pytest.mark.slow
LIST_CLIPPED_ELEMENTS = """() => {
    const isOutside = (element, box) => {
        const { left, right, top, bottom, width } = element.getBoundingClientRect();
        const overhangs = [box.left - left, right - box.right, box.top - top, bottom - box.bottom];
        return width > 0 && overhangs.some((pixels) => pixels > 1);
    };
    const page = { left: 0, right: document.documentElement.clientWidth };
    return [
        ...[...document.querySelectorAll("main :is(table, td, pre, select, button, .chart, .canvas)")]
            .filter((element) => isOutside(element, page)
                || (element.matches("td") && element.scrollWidth > element.clientWidth + 1)),
        ...[...document.querySelectorAll(".chart text")]
            .filter((element) => isOutside(element, element.closest(".chart").getBoundingClientRect())),
    ].map((element) => element.textContent.slice(0, 60));
}"""


def open_report(page, directory, fragment=""):
    page.goto(write_report(directory).as_uri() + fragment)


def write_trees(path, trees):
    RunFolder(path).write_summary(Summary(status="finished"))
    RunFolder(path).write_trees("train", 1, trees)
    return path


def click_point(page, title, index):
    chart_index = page.evaluate(
        "title => data.figures.findIndex(f => f.figure.layout.title.text === title)", title
    )
    chart = page.locator(".chart").nth(chart_index)
    chart.scroll_into_view_if_needed()
    box = chart.locator(".scatterlayer .point").nth(index).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(chart.locator(".hovertext")).to_be_visible()
    page.mouse.down()
    page.mouse.up()


def draw_all_charts(page):
    for chart in page.locator(".chart:visible").all():
        chart.scroll_into_view_if_needed()
        expect(chart.locator(".trace").first).to_be_attached()


def test_viewer_names_the_faulty_action_of_every_constructed_tree(page, tmp_path):
    faults = [*KNOWN_FAULTS.values(), *inject_faults(SupportEnv(), range(8))]
    open_report(page, write_trees(tmp_path, [fault.tree for fault in faults]))
    for number, (_, turn, role, text) in enumerate(faults):
        page.locator("#list button", has_text=f"#{number} ·").click()
        expect(page.locator("#viewer > h3")).to_contain_text(f"Tree {number} ")
        expect(page.locator(".diagnosis b")).to_have_text(f"In turn {turn}, {role} lost the reward.")
        expect(page.locator(".selected")).to_contain_text(f"turn {turn} · {role}")
        expect(page.locator(".action .completion")).to_have_text(text)
        expect(page.locator(".actions .faulty code")).to_have_text(text)


def test_comparison_follows_both_episodes_to_their_ends(page):
    page.set_content(TreeView(KNOWN_FAULTS["extra action and a missed review"].tree).html())
    expect(page.locator(".diagnosis .cause")).to_have_text(CAUSE)
    expect(page.locator(".actions td:first-child code")).to_have_text(["y", "x", "wrong", "ok"])
    expect(page.locator(".actions td:last-child code")).to_have_text(["x", "wrong", "fix", "right", "ok"])
    expect(page.locator(".actions .differs code")).to_have_text(["y", "fix", "right"])


def test_click_on_a_dip_lists_its_failures_by_cause(page, tmp_path):
    late = [make_single_tree("wait", 0.3, False, cause_kind="too slow")] * 2
    write_run(tmp_path).write_trees("train", 2, [make_single_tree("harmless", -1.0, True), fork(), *late])
    open_report(page, tmp_path)
    click_point(page, "Score", 1)
    expect(page.locator("[name=step]")).to_have_value("2")
    expect(page.locator("#failures button")).to_have_text(["too slow: 2", "wrong remedy: 1"])
    expect(page.locator("#list h4")).to_have_text(["too slow", "wrong remedy", "no failure"])
    expect(page.locator(".selected")).to_contain_text("wait")
    page.get_by_role("button", name="wrong remedy: 1").click()
    expect(page.locator(".action")).to_contain_text("Completion of support · advantage \u22121.00")
    expect(page.locator(".added")).to_have_text("Support: close refund")
    expect(page.locator(".sibling mark")).to_have_text(["refund", "credit"])
    expect(page.locator(".sibling .parts td:first-child")).to_have_text(
        ["resolution", "penalty/violation", "score"]
    )
    good, bad = (page.locator(".branch", has_text=text) for text in ("close credit", "close refund"))
    expect(good.locator("rect")).to_have_attribute("fill", "rgb(98,174,224)")
    expect(bad.locator("rect")).to_have_attribute("fill", "rgb(240,149,90)")


def test_warm_start_loss_links_to_no_trees(page, tmp_path):
    write_run(tmp_path).append_metrics({"phase": "warm_start", "step": 1, "warm_start/support/loss": 2.0})
    open_report(page, tmp_path)
    page.get_by_text("Other metrics").click()
    click_point(page, "Warm-start loss", 0)
    expect(page.locator(".chart.unlinked", has_text="Warm-start loss")).to_be_visible()
    assert "#" not in page.url


def test_channel_lines_are_marked_in_a_first_prompt_and_can_be_filtered(page, tmp_path):
    class EarlyMemo(Newsroom):
        def start(self, seed, split, progress=1.0):
            story = super().start(seed, split)
            return self.list_controls(story)[0].apply(story, "opinion") if seed == 3 else story

    env = EarlyMemo()
    rollouts = collect_rollouts(EnvRunner(env), make_scripted_team(env, "expert"), range(4), "train")
    open_report(page, write_trees(tmp_path, [rollout.tree for rollout in rollouts]))
    page.select_option("[name=delivered]", "memo")
    expect(page.locator("#list button")).to_have_text([re.compile("#3 .*sport")])
    for role in ("writer", "editor"):
        page.locator(".branch", has_text=role).first.click()
        expect(page.locator(".action h4").first).to_have_text(f"Prompt of {role}")
        expect(page.locator(".prompt [data-channel=memo]")).to_have_text("Memo: it belongs in opinion.")


def test_viewer_explains_excluded_truncated_unjudged_and_chat_records(page):
    samples = {"a": [Sample("cut", truncated=True), Sample("unscored")]}
    branches = [Branch({"a": 0}, 0.5, unjudged=True), Branch({"a": 1}, 0.0, excluded=True)]
    messages = {"a": [{"role": "system", "content": "x\ny"}, {"role": "user", "content": "z"}]}
    page.set_content(
        TreeView(
            Tree(0, [Node(0, {"a": "system: x\ny\nuser: z"}, samples, branches, messages=messages)])
        ).html()
    )
    expect(page.locator(".action")).to_contain_text(
        re.compile("Chat messages of a.*truncated.*judge failed", re.DOTALL)
    )
    expect(page.locator(".message-start")).to_have_text("user: z")
    page.locator(".branch", has_text="excluded").click()
    expect(page.locator(".action")).to_contain_text("could not be scored")


def test_url_holds_the_filters_the_tree_and_the_action(page, tmp_path):
    open_report(page, write_sweep(tmp_path))
    listed = page.locator("#list button")
    for name, value, count in [
        ("task", "billing", 4),
        ("penalty", "violation", 4),
        ("outcome", "failure", 4),
    ]:
        page.select_option(f"[name={name}]", value)
        expect(listed).to_have_count(count)
        page.go_back()
        expect(page.locator(f"[name={name}]")).to_have_value("any")
        expect(listed).to_have_count(32)
    click_point(page, "Score: training", 4)
    expect(page.locator("[name=group]")).to_have_value("joint_mode=cross")
    listed.nth(1).click()
    expect(page.locator("#viewer > h3")).to_contain_text("Tree 26 ")
    page.locator(".branch", has_text="✓").click()
    page.get_by_role("link", name="Curves").click()
    url = page.url
    RunFolder(tmp_path / "0").write_trees("train", 4, [fork()])
    page.goto("about:blank")
    open_report(page, tmp_path, url[url.index("#") :])
    expect(page.locator("#viewer > h3")).to_contain_text("Tree 27 · 3 · train step 2")
    expect(page.locator(".selected")).to_contain_text("✓")
    page.select_option("[name=outcome]", "failure")
    expect(page.locator("#viewer")).to_have_text("No tree matches.")
    page.get_by_role("button", name="Clear filters").click()
    expect(listed).to_have_count(33)


def test_keyboard_reaches_every_tree_and_action(page, tmp_path):
    open_report(page, write_trees(tmp_path, [fork(seed=seed) for seed in range(150)]))
    expect(page.locator("#list button")).to_have_count(100)
    page.get_by_role("button", name="Show more (50 left)").click()
    expect(page.locator("#list button")).to_have_count(150)
    page.reload()
    expect(page.locator(".selected")).to_be_attached()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    focused = page.locator(".selected:focus")
    for key, text in [
        ("Space", "close refund"),
        ("ArrowUp", "close credit"),
        ("ArrowRight", "✓"),
        ("ArrowDown", "✗"),
    ]:
        page.keyboard.press(key)
        expect(focused).to_contain_text(text)
    for key in ("l", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.locator("#viewer > h3")).to_contain_text("Tree 1 ")
    for key in ("Tab", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#viewer :focus")).to_be_visible()


@pytest.mark.parametrize("width", [375, 820, 1100])
def test_nothing_is_clipped_in_a_narrow_window(page, tmp_path, width):
    for job in range(4):
        directory = write_run(
            tmp_path / str(job), text="x" * 90, seed=job % 2, note=f"{job // 2}/a_very_long_path" * 3
        )
        directory.append_metrics(
            {"phase": "train", "step": 4, "parts/a_reward_component_with_a_long_name": 1}
        )
    page.set_viewport_size({"width": width, "height": 800})
    open_report(page, tmp_path)
    for summary in page.locator("summary:visible").all():
        summary.click()
    draw_all_charts(page)
    expect(page.locator(".sibling .parts")).to_be_visible()
    assert page.evaluate(LIST_CLIPPED_ELEMENTS) == []


def test_sampled_report_says_so_and_hostile_text_stays_text(page, tmp_path):
    directory = write_run(tmp_path, text=HOSTILE, note=HOSTILE)
    max_bytes = write_report(tmp_path).stat().st_size + 5000
    hostile = fork(task=HOSTILE, bad=HOSTILE)
    hostile.nodes[2].branches[0].cause = hostile.nodes[2].branches[0].cause_kind = HOSTILE
    directory.write_trees("train", 4, [make_single_tree("text", 0.0)] * 100 + [hostile])
    page.goto(write_report(tmp_path, max_bytes).as_uri())
    expect(page.locator("#sampled")).to_contain_text("of the 109 stored trees")
    page.select_option("[name=task]", HOSTILE)
    for selector in (".action .completion", ".diagnosis .cause", "[data-stage=warm_start] .completion"):
        expect(page.locator(selector)).to_have_text(HOSTILE)


def test_real_run_draws_every_chart(page, tiny_run):
    page.goto((tiny_run / "report.html").as_uri())
    page.get_by_text("Other metrics").click()
    draw_all_charts(page)
    expect(page.locator("#stages h3").last).to_have_text("trained")
    expect(page.locator(".action .prompt")).not_to_be_empty()
    assert page.evaluate(LIST_CLIPPED_ELEMENTS) == []


def test_wide_tree_expands_in_a_notebook_frame(page):
    samples = {"a": [Sample(str(index)) for index in range(27)]}
    root = Node(
        0, {"a": "Task"}, samples, [Branch({"a": index}, 0.0, child=index + 1) for index in range(27)]
    )
    children = [Node(1, {"a": "Task"}, samples, [Branch({"a": index}, 0.0) for index in range(27)])] * 27
    page.set_content(TreeView(Tree(0, [root, *children]))._repr_html_())
    collapsed = page.frame_locator("iframe").locator(".branch", has_text="+27 more")
    expect(collapsed).to_have_count(26)
    collapsed.first.click()
    expect(collapsed).to_have_count(25)
