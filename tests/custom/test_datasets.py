"""Dataset formats and splits of `env=custom`."""

import json

import datasets
import pandas as pd
import pytest

from marl_support.envs.custom import CustomEnv
from marl_support.envs.datasets import read_rows
from marl_support.errors import UserError

ROWS = [
    {"prompt": 'thé, "vert"\nou noir', "code": "007", "length": 4, "weight": 0.5, "is_hard": True},
    {"prompt": "12", "code": "NA", "length": 5, "weight": 1.5, "is_hard": False},
]
WRITERS = {
    "rows.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, ROWS))),
    "rows.txt": lambda path: path.write_text("\n".join(map(json.dumps, ROWS))),
    "rows.json": lambda path: path.write_text(json.dumps(ROWS)),
    "wrapped.json": lambda path: path.write_text(json.dumps({"version": 1, "data": ROWS}, indent=1)),
    "rows.csv": lambda path: pd.DataFrame(ROWS).to_csv(path, index=False),
    "windows.csv": lambda path: pd.DataFrame(ROWS).to_csv(path, sep=";", encoding="cp1252"),
    "rows.xlsx": lambda path: pd.DataFrame(ROWS).to_excel(path, index=False),
    "rows.parquet": lambda path: pd.DataFrame(ROWS).to_parquet(path),
    "saved": lambda path: datasets.Dataset.from_list(ROWS).save_to_disk(path),
}


def read_values(source, split="train"):
    return [row.values for row in read_rows(source, "env.dataset", split)]


def make_env(dataset, **settings):
    return CustomEnv(dataset, reward=lambda completions: [0], **settings)


def list_prompts(env, split):
    return [env.start(seed, split).item["prompt"] for seed in range(env.get_split_size(split))]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows_and_writes_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    WRITERS[name](tmp_path / name)
    files = sorted(tmp_path.rglob("*"))
    assert read_values(tmp_path / name) == ROWS
    assert sorted(tmp_path.rglob("*")) == files
    assert make_env(tmp_path / name).get_fingerprint_data() == make_env(ROWS).get_fingerprint_data()


def test_live_objects_give_the_same_rows():
    dataset = datasets.Dataset.from_list(ROWS)
    for source in (ROWS, dataset, dataset.with_format("numpy"), pd.DataFrame(ROWS)):
        assert repr(read_values(source)) == repr(ROWS)
    splits = datasets.DatasetDict(train=dataset, test=dataset.select([1]))
    assert list_prompts(make_env(splits, eval_dataset=splits), "test") == ["12"]
    with pytest.raises(UserError, match="no split 'validation'"):
        read_values(splits, "validation")


def test_json_lines_allow_bom_blank_lines_and_different_keys(tmp_path):
    file = tmp_path / "data.jsonl"
    file.write_bytes('\ufeff{"prompt": "a\u2028b"}\r\n\r\n{"date": "2026-01-02"}\r\n'.encode())
    assert read_values(file) == [{"prompt": "a\u2028b"}, {"date": "2026-01-02"}]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"prompt": "a"}\n[1]', "line 2"),
        ("a.jsonl", '{"prompt": "a"}\n{"a": ' + "[" * 5000, "line 2"),
        ("a.json", '[{"prompt": "a"}, 1]', "row 2"),
        ("a.json", '[{"prompt": "a"},', "not valid JSON"),
        ("a.csv", "question\nOne, two", "line 2: 2 cells under 1 columns"),
        ("a.csv", "", "has no rows"),
        ("a.parquet", "text", "not a readable Parquet file"),
        ("a.xlsx", "text", "not a readable workbook"),
        ("a.csv", "\0\1", "is not UTF-8"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_is_reported_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        read_values(tmp_path / name)


def test_missing_file_and_plain_directory_are_reported(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read env\.dataset="):
        read_values(tmp_path / "missing.jsonl")
    with pytest.raises(UserError, match="save_to_disk"):
        read_values(tmp_path)


def test_eval_dataset_is_only_the_test_split():
    env = make_env(ROWS[:1], eval_dataset=ROWS[1:])
    assert [env.get_split_size(split) for split in ("train", "validation", "test")] == [1, 0, 1]
    with pytest.raises(UserError, match=r"env\.validation_dataset"):
        env.start(0, "validation")


def test_validation_share_is_disjoint_from_training_and_stable_when_rows_are_added():
    rows = [{"prompt": f"topic {index}"} for index in range(220)]
    small, large = make_env(rows[:200], validation_share=0.2), make_env(rows[::-1], validation_share=0.2)
    validation = set(list_prompts(small, "validation"))
    assert 25 < len(validation) < 55
    assert validation <= set(list_prompts(large, "validation"))
    assert set(list_prompts(small, "train")) == {row["prompt"] for row in rows[:200]} - validation


def test_each_of_several_files_is_labelled_and_listed_as_an_input(tmp_path):
    files = [tmp_path / "easy.jsonl", tmp_path / "hard.jsonl"]
    for file, row in zip(files, ROWS, strict=True):
        file.write_text(f"\n{json.dumps(row)}")
    env = make_env(files[0], validation_dataset=files)
    labels = [env.labels(env.start(seed, "validation")) for seed in (0, 1)]
    assert labels == [{"dataset": "easy"}, {"dataset": "hard"}]
    assert env.describe_scenario(1, "validation") == f"{files[1]}, line 2"
    assert env.input_files == {
        "env.dataset": files[0],
        "env.validation_dataset.easy": files[0],
        "env.validation_dataset.hard": files[1],
    }
