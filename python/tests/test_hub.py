"""Models that do not generate, exported by the command."""

import json

import numpy as np
import pytest
import torch
from hub_support import SIZES, export, save
from safetensors.torch import save_file

import hlostream
from hlostream.export._hub import sentences

IDS = torch.tensor([[5, 9, 2, 7], [3, 8, 0, 0], [4, 0, 0, 0]])
INPUTS = {"input_ids": IDS, "attention_mask": (IDS > 0).long()}


def write_json(file, value):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value))


def name_class(folder, name):
    file = folder / "source/config.json"
    write_json(file, json.loads(file.read_text()) | {"architectures": [name]})


def list_modules(folder, *kinds):
    paths = ["", *kinds[1:]]
    types = [f"sentence_transformers.models.{kind}" for kind in kinds]
    modules = [{"path": path, "type": kind} for path, kind in zip(paths, types, strict=True)]
    write_json(folder / "source/modules.json", modules)


def test_a_head_that_the_checkpoint_lacks_is_refused(tmp_path):
    save(tmp_path, "BertModel", **SIZES)
    name_class(tmp_path, "BertForMaskedLM")
    with pytest.raises(SystemExit, match=r"lacks cls\.predictions"):
        export(tmp_path)
    assert not (tmp_path / "export").exists()


def test_a_pooler_that_the_checkpoint_lacks_is_left_out(tmp_path):
    source = save(tmp_path, "BertForMaskedLM", **SIZES)
    model = export(tmp_path, "--model-class", "AutoModel")
    assert model.result_names == ["last_hidden_state"]
    assert not (tmp_path / "export/extra.safetensors").exists()
    assert {np.dtype(parameter.dtype) for parameter in model.parameters} == {np.dtype(np.int32)}

    for inputs in (INPUTS, {name: tensor[:1, :1] for name, tensor in INPUTS.items()}):
        expected = source.bert(**inputs)[0].detach()
        np.testing.assert_allclose(model(**inputs).wait()[0], expected, atol=1e-4)
    with pytest.raises(hlostream.Error, match="embedding"):
        model(**INPUTS | {"input_ids": IDS + 60}).wait()


def test_a_sentence_model_gives_its_embedding(tmp_path):
    source = save(tmp_path, "BertModel", **SIZES)
    name_class(tmp_path, "BertForMaskedLM")
    list_modules(tmp_path, "Transformer", "Pooling", "Dense", "Normalize")
    flags = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}
    write_json(tmp_path / "source/Pooling/config.json", flags)
    write_json(tmp_path / "source/Dense/config.json", {"in_features": 32, "out_features": 3})
    dense = torch.nn.Linear(32, 3)
    save_file(dense.state_dict(prefix="linear."), tmp_path / "source/Dense/model.safetensors")

    model = export(tmp_path)
    assert model.result_names == ["last_hidden_state", "pooler_output", "sentence_embedding"]
    for row, found in zip(IDS, np.asarray(model(**INPUTS).wait()[2]), strict=True):
        hidden = source(row[row > 0][None])[0][0]
        expected = dense(torch.cat([hidden[0], hidden.mean(0)])).tanh().detach()
        np.testing.assert_allclose(found, expected / expected.norm(), atol=1e-4)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("cls", 2),
        ("max", 5),
        ("mean", 11 / 3),
        ("mean_sqrt_len_tokens", 11 / 3**0.5),
        ("weightedmean", 4),
        ("lasttoken", 4),
    ],
)
def test_pooling_skips_padding_on_either_side(mode, expected, tmp_path):
    list_modules(tmp_path, "Transformer", "Pooling")
    write_json(tmp_path / "source/Pooling/config.json", {"pooling_mode": mode})
    hidden = torch.tensor([[2.0, 5, 4, 9], [9, 2, 5, 4]])
    pooled = sentences.find_head(str(tmp_path / "source"))(hidden[..., None], (hidden < 9).long())
    np.testing.assert_allclose(pooled, [[expected]] * 2, 1e-6)


def test_an_unknown_module_is_refused(tmp_path):
    list_modules(tmp_path, "Transformer", "WordWeights", "Pooling")
    with pytest.raises(SystemExit, match="module WordWeights"):
        export(tmp_path)
