import json
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from peft import PeftModel

from marl_support.engine import architectures, devices, linear, loading
from marl_support.engine.backbone import Backbone
from marl_support.engine.settings import LoraSettings, ModelSettings, PolicySettings
from marl_support.errors import UserError
from tests.engine import models

CPU = torch.device("cpu")


@pytest.fixture
def fake_gpus(monkeypatch, tmp_path):
    properties = lambda index: SimpleNamespace(uuid=f"uuid{index}", total_memory=24 * 2**30)  # noqa: E731
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with mock.patch.multiple(
        torch.cuda,
        is_available=lambda: True,
        device_count=lambda: 2,
        get_device_properties=properties,
        set_device=mock.Mock(),
    ):
        yield
    devices._claim_gpu.cache_clear()


def test_device_index_is_accepted_and_checked(fake_gpus, monkeypatch):
    assert devices.resolve_device(PolicySettings(device="cuda:1").device) == torch.device("cuda", 1)
    with pytest.raises(UserError, match="device=cuda:2 needs 3 GPUs"):
        devices.resolve_device("cuda:2")
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(UserError, match="LOCAL_RANK=2 needs 3 GPUs"):
        devices.resolve_device("auto")


def test_parallel_jobs_claim_the_least_used_gpu(fake_gpus):
    claims = [devices._claim_gpu.__wrapped__(2) for _ in range(3)]
    assert [index for index, _ in claims] == [0, 1, 0]
    assert devices.resolve_device("cuda") == devices.resolve_device("auto") == torch.device("cuda", 1)


def test_default_token_budget_follows_the_device(fake_gpus):
    model, gpu = architectures.build_meta_model(models.transformers.LlamaConfig()), torch.device("cuda")
    cases = [(CPU, False), (gpu, False), (gpu, True)]
    budgets = [architectures.choose_token_budget(model, device, torch.bfloat16, on) for device, on in cases]
    assert budgets == [1024, 1024, 8192]


def test_cudnn_attention_is_off_on_a_gpu():
    from marl_support.engine.attention import select_kernels

    with select_kernels(torch.device("cuda")):
        assert not torch.backends.cuda.cudnn_sdp_enabled() and torch.backends.cuda.mem_efficient_sdp_enabled()


def test_hub_revision_is_resolved_and_loaded(tmp_path, monkeypatch):
    repository, commits = tmp_path / "models--lab--tiny", ["a" * 40, "b" * 40]
    for layer_count, commit in enumerate(commits, 1):
        models.make_base_model(num_hidden_layers=layer_count).save_pretrained(
            repository / "snapshots" / commit
        )
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commits[1])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    record = loading.resolve_model(ModelSettings(name="lab/tiny"), CPU)
    assert (record.dtype, record.revision) == ("float32", commits[1])
    assert (
        loading.load_base(ModelSettings(name="lab/tiny", revision=commits[0]), CPU).config.num_hidden_layers
        == 1
    )


def test_model_with_its_own_code_is_rejected_without_a_prompt(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with mock.patch("builtins.input") as ask, pytest.raises(UserError, match="custom code"):
        loading.check_model(ModelSettings(name=str(tmp_path)))
    ask.assert_not_called()


def test_hub_kernels_are_not_requested(tmp_path):
    models.make_base_model().save_pretrained(tmp_path)
    with mock.patch.object(models.transformers.PreTrainedModel, "set_use_kernels") as set_use_kernels:
        loading.load_base(ModelSettings(name=str(tmp_path)), CPU)
    assert set_use_kernels.call_args.args[0] is False


def test_loading_imports_no_torch_and_bitsandbytes_cannot_reach_hub_kernels(tmp_path):
    (tmp_path / "kernels.py").write_text("get_kernel = None")
    (tmp_path / "bitsandbytes.py").write_text(
        "try:\n from kernels import get_kernel\nexcept ImportError:\n offline = 1"
    )
    program = (
        "import sys; from marl_support.engine import loading, prompts; loading.import_bitsandbytes_offline();"
        "import bitsandbytes, kernels; assert bitsandbytes.offline and 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {program}"], check=True
    )


def test_quantized_checkpoint_obeys_dtype_and_needs_load_in_4bit(tmp_path):
    models.make_base_model(hidden_size=64, intermediate_size=64).save_pretrained(tmp_path / "plain")
    settings = ModelSettings(name=str(tmp_path / "plain"), dtype="bfloat16", load_in_4bit=True)
    loading.load_base(settings, CPU).save_pretrained(name := str(tmp_path / "nf4"))
    model = loading.load_base(ModelSettings(name=name, dtype="float32", load_in_4bit=True), CPU)
    assert model.dtype == model.model.layers[0].mlp.up_proj.compute_dtype == torch.float32
    with pytest.raises(UserError, match=r"Set model\.load_in_4bit=true"):
        loading.check_model(ModelSettings(name=name))
    models.transformers.LlamaConfig(quantization_config={"quant_method": "gptq"}).save_pretrained(name)
    with pytest.raises(UserError, match="already quantized with gptq"):
        loading.check_model(ModelSettings(name=name, load_in_4bit=True))


def test_4bit_mixture_of_experts_warns(tmp_path, caplog):
    config = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16, "hidden_size": 64}
    models.make_base_model("qwen3_moe", **config).save_pretrained(tmp_path)
    loading.load_base(ModelSettings(name=str(tmp_path), load_in_4bit=True), CPU)
    assert "does not shrink the experts" in caplog.text


@pytest.mark.parametrize("name", ["agent.1", "train", "keys", "default", "mlp"])
def test_any_role_name_can_name_an_adapter(name, tmp_path):
    backbone = models.make_policy(models.make_base_model()).backbone
    backbone.add_copy(name, "support")
    backbone.save_adapter(name, tmp_path, "base")
    other = Backbone(models.make_base_model())
    other.add_stored_adapter(name, tmp_path / name)
    stock = PeftModel.from_pretrained(models.make_base_model(), tmp_path / name, is_trainable=True)
    torch.testing.assert_close(other.parameters(name), backbone.parameters("support"))
    torch.testing.assert_close([p for p in stock.parameters() if p.requires_grad], other.parameters(name))


def test_adapter_name_cannot_leave_its_directory(tmp_path):
    with pytest.raises(UserError, match="cannot be used as a directory name"):
        models.make_policy(models.make_base_model()).backbone.save_adapter("../support", tmp_path, "base")


@pytest.mark.parametrize(("base", "warns"), [("lab/tiny", True), ("mirror/tiny-instruct", False)])
def test_adapter_of_another_base_model_warns(base, warns, tmp_path, caplog):
    models.make_policy(models.make_base_model()).backbone.save_adapter("support", tmp_path, base)
    model = models.make_base_model()
    model.name_or_path = "lab/tiny-instruct"
    Backbone(model).add_stored_adapter("support", tmp_path / "support")
    assert ("was trained on" in caplog.text) == warns


def test_lora_layers_selects_the_top_layers():
    backbone = Backbone(models.make_base_model(num_hidden_layers=4))
    backbone.add_adapter("support", LoraSettings(layers=2))
    assert {name.split(".")[2] for name in backbone.get_named_parameters("support")} == {"2", "3"}
    with pytest.raises(UserError, match=r"lora\.layers=5, but the model has 4"):
        backbone.add_adapter("manager", LoraSettings(layers=5))


def test_results_are_the_same_without_the_private_onednn_operators(monkeypatch):
    def sample():
        (generations,) = models.make_policy(models.make_base_model()).generate(
            [models.make_request("support", "the order")]
        )
        return generations[0].completion.log_probs

    expected = sample()
    monkeypatch.setattr(linear, "ONEDNN", False)
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    assert sample() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("configured", "expected"), [(1_500_000_000, 86_400), (7, 7)])
def test_hub_timeout_is_capped_before_loading(configured, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", configured)
    models.transformers.LlamaConfig().save_pretrained(tmp_path)
    loading.load_config(ModelSettings(name=str(tmp_path)))
    assert expected == loading.hub_constants.HF_HUB_ETAG_TIMEOUT
