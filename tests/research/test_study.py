import pandas as pd
import pytest

from benchmarks import study
from marl_support.records.run import RunFolder
from tests.conftest import TINY


@pytest.mark.slow
def test_study_selects_on_validation_and_resumes(tmp_path, monkeypatch):
    settings = [line for line in TINY if not line.startswith(("steps=", "model=", "eval.every="))]
    arguments = [str(tmp_path), *settings, "rl_tokens=300", "eval.episodes=4", "eval.untrained_episodes=0"]
    arguments += [
        "--seeds=2",
        "--episodes=1",
        "--variants",
        "magrpo",
        "cross",
        "--learning-rates",
        "1e-3",
        "2e-3",
    ]
    train_team, trained = study.train_team, []

    def train_or_interrupt(**settings):
        trained.append(settings["output_dir"])
        if len(trained) == 6:
            raise KeyboardInterrupt
        train_team(**settings)

    monkeypatch.setattr(study, "train_team", train_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        study.main(arguments)
    study.main(arguments)
    assert (len(trained), len(set(trained))) == (9, 8)
    search = pd.read_csv(tmp_path / "results/learning_rates.csv").query("selected").set_index("variant")
    for path in set(trained):
        config, is_search = RunFolder(path).config(), path.parts[-3] == "search"
        assert config["eval"]["split"] == ("validation" if is_search else "test")
        assert is_search or config["learning_rate"] == search.at[path.parts[-2], "learning_rate"]
        assert RunFolder(path).summary().tokens >= 300
    comparison = pd.read_csv(tmp_path / "results/comparison.csv")
    assert comparison[["variant", "seed_count"]].values.tolist() == [["cross", 2], ["magrpo", 2]]
    assert len(list(tmp_path.glob("results/perturbation_1/*/*/perturbation.json"))) == 4
    assert (tmp_path / "results/cross_play_1/magrpo_2/cross_play.md").exists()
    with pytest.raises(SystemExit, match="other settings"):
        study.main([*arguments, "3e-3"])
