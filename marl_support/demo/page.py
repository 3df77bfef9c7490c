"""The Gradio page: teams side by side on one scenario."""

import html
from collections.abc import Mapping
from functools import partial
from typing import Any

import gradio as gr

from marl_support.analysis.view import read_asset
from marl_support.demo import handlers
from marl_support.demo.session import MAX_INPUT_LENGTH
from marl_support.errors import UserError
from marl_support.policies.base import Team
from marl_support.rollout.env_runner import EnvRunner

MAX_SCENARIO = 10**9
INTRODUCTION = """## marl-support
Each team gets the same test scenario. **Play on** runs to the end, or until it is your turn to type.
Choosing a role moves to the next scenario in which that role has to act.
"""


def _add_control_row() -> tuple[Any, Any, Any]:
    """A list or a text box for a control's value, and its button. They are hidden until a control exists."""
    return gr.Dropdown(visible=False, interactive=True), gr.Textbox(visible=False), gr.Button(visible=False)


def _add_team_column(index: int, name: str) -> tuple[Any, Any, Any]:
    with gr.Column(elem_id=f"team-{index}", variant="panel", min_width=300):
        gr.HTML(f"<h3>{html.escape(name)}</h3>")
        panel, placeholder = gr.HTML(), "Type here, or choose below"
        text_box = gr.Textbox(
            visible=False, submit_btn="Send", max_length=MAX_INPUT_LENGTH, placeholder=placeholder
        )
        actions = gr.Radio(visible=False, interactive=True, elem_classes="actions")
    actions.input(None, [actions, text_box], text_box, js="(action, text) => action ?? text")
    return panel, actions, text_box


def build_page(teams: Mapping[str, tuple[EnvRunner, Team]]) -> gr.Blocks:
    """Each team has its own runner, so that it keeps its transition. They must share their scenarios."""
    starter = handlers.Starter(teams.values())
    env = starter.env
    with gr.Blocks(title="marl-support", analytics_enabled=False) as blocks:
        gr.Markdown(INTRODUCTION)
        tab = gr.State(handlers.Tab())
        with gr.Row():
            maximum = starter.scenario_count - 1 if starter.scenario_count else MAX_SCENARIO
            scenario = gr.Number(0, label="Scenario", precision=0, minimum=0, maximum=maximum, scale=1)
            roles = [("watch", ""), *((name, name) for name in (*env.roles, *env.outside_speakers))]
            role = gr.Radio(roles, value="", label="Your role", scale=4)
        with gr.Row():
            play_on, next_move = gr.Button("Play on", variant="primary"), gr.Button("Next move")
            restart, next_scenario = gr.Button("Restart"), gr.Button("Next scenario")
        with gr.Row(elem_id="controls"):
            control_rows = [_add_control_row() for _ in range(handlers.MAX_CONTROLS)]
        with gr.Row():
            columns = [_add_team_column(index, name) for index, name in enumerate(teams)]
        outputs = [component for components in (*columns, *control_rows) for component in components]
        # Events run concurrently, so that no tab waits for another's episode. Sessions lock what they share.
        options = {"concurrency_limit": None, "api_visibility": "private", "show_progress": "hidden"}
        on = partial(gr.on, outputs=outputs, trigger_mode="multiple", **options)
        # Starts are quick, and share one queue so that the latest one wins.
        on_start = partial(on, inputs=[tab, scenario, role], concurrency_id="start", concurrency_limit=1)
        starts = [
            on_start([blocks.load, restart.click, scenario.input], starter.start),
            on_start(role.input, partial(starter.start_for_role, 0), outputs=[*outputs, scenario]),
            on_start(next_scenario.click, partial(starter.start_for_role, 1), outputs=[*outputs, scenario]),
        ]
        for start in starts:
            start.success(handlers.play_to_human_turn, tab, outputs, trigger_mode="multiple", **options)
        on(next_move.click, handlers.advance_once, tab)
        on(play_on.click, handlers.play_on, tab)
        for index, (choice, text, button) in enumerate(control_rows):
            on(button.click, partial(handlers.apply_control, index), [tab, choice, text])
        for index, (*_, text_box) in enumerate(columns):
            on(text_box.submit, partial(handlers.submit_text, index), [tab, text_box])
    return blocks


def launch_page(blocks: gr.Blocks, port: int | None) -> str:
    """Serve the page on loopback only, in a thread, and return its URL. `port=None` takes a free port."""
    theme = gr.themes.Default(primary_hue="sky", font=["system-ui", "sans-serif"], font_mono=["monospace"])
    try:
        _, url, _ = blocks.launch(
            server_name="127.0.0.1",
            server_port=port,
            share=False,
            prevent_thread_lock=True,
            quiet=True,
            footer_links=[],
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            mcp_server=False,
            max_file_size=1,
            theme=theme,
            css=read_asset("transcript.css") + read_asset("demo.css"),
        )
    except OSError as error:
        raise UserError(f"port={port} is in use. Choose another port, or leave the setting out.") from error
    return url
