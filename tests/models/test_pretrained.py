import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from sar_edges.errors import ModelError
from sar_edges.models.model import EdgeModel, build_model
from sar_edges.models.msmsfnet import MsmsfnetClassifier
from sar_edges.models.pretrained import load_pretrained
from sar_edges.models.spec import ModelSpec
from sar_edges.models.weights import save_model

WIDTH = 1 / 16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def model_of(architecture, front_end="optical", width=WIDTH, **options):
    return build_model(ModelSpec(architecture, front_end, width, options)).eval()


@pytest.fixture
def vgg(tmp_path):
    """A narrow VGG-16 laid out as torchvision's, and its file."""
    layers, inputs = [], 3
    for depth, outputs in [(2, 4), (2, 8), (3, 16), (3, 32), (3, 32)]:
        for _ in range(depth):
            layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU()]
            inputs = outputs
        layers.append(nn.MaxPool2d(2))
    features = nn.Sequential(*layers)
    save_file(features.state_dict(prefix="features."), tmp_path / "vgg.safetensors")
    return features, tmp_path / "vgg.safetensors"


def test_a_vgg_trunk_sees_the_standardised_rgb_that_it_was_trained_on(vgg):
    features, path = vgg
    model = model_of("hed")
    load_pretrained(model, path)
    image = 255 * torch.rand(1, 3, 32, 32)
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    standardised = (image / 255 - mean) / deviation
    stages = model.network.trunk(model.features(image, torch.ones(1, 1, 32, 32)))
    inner = (..., slice(2, -2), slice(2, -2))
    torch.testing.assert_close(stages[0][-1][inner], features[:4](standardised)[inner])
    torch.testing.assert_close(stages[4][-1], features[:-1](standardised), atol=1e-4, rtol=0)
    assert not model.network.scores[0].weight.any()


def test_a_hub_name_is_fetched_and_fits_a_gr_form(vgg, monkeypatch):
    features, path = vgg
    files = {("timm/vgg16.tv_in1k", "model.safetensors"): path}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *asked: files[asked])
    model = model_of("rcf", "gr", batch_norm=True)
    load_pretrained(model, "timm/vgg16.tv_in1k")
    first = model.network.trunk.stages[0][0][0].weight
    torch.testing.assert_close(first.sum(1), features[0].weight.sum(1))
    with pytest.raises(ModelError, match=r"cannot fetch .* timm/absent"):
        load_pretrained(model, "timm/absent")


def transformers_vit(block, size, depth):
    """The tensors of a ViT whose blocks all equal torch's `block`, named as transformers does."""
    layer = {}
    for kind in ("weight", "bias"):
        joint = getattr(block.self_attn, f"in_proj_{kind}").chunk(3)
        for name, part in zip(("query", "key", "value"), joint, strict=True):
            layer[f"attention.attention.{name}.{kind}"] = part
        for name, module in {
            "attention.output.dense": block.self_attn.out_proj,
            "intermediate.dense": block.linear1,
            "output.dense": block.linear2,
            "layernorm_before": block.norm1,
            "layernorm_after": block.norm2,
        }.items():
            layer[f"{name}.{kind}"] = getattr(module, kind)
    return {
        **{f"vit.encoder.layer.{n}.{k}": v.clone() for n in range(depth) for k, v in layer.items()},
        "vit.embeddings.cls_token": torch.randn(1, 1, size),
        "vit.embeddings.position_embeddings": torch.full((1, 197, size), 7.0),
        "vit.embeddings.patch_embeddings.projection.weight": torch.randn(size, 3, 16, 16),
        "vit.embeddings.patch_embeddings.projection.bias": torch.randn(size),
    }


@pytest.mark.parametrize(("stage", "size", "depth"), [("coarse", 64, 24), ("fine", 48, 12)])
def test_a_vit_goes_into_the_encoder_of_its_size(tmp_path, stage, size, depth):
    block = nn.TransformerEncoderLayer(size, 16, 4 * size, 0, "gelu", 1e-6, True, norm_first=True)
    for parameter in block.parameters():
        nn.init.normal_(parameter, std=0.2)
    save_file(transformers_vit(block, size, depth), tmp_path / "vit.safetensors")
    model = model_of("edter")
    load_pretrained(model, tmp_path / "vit.safetensors")
    encoder, tokens = getattr(model.network, stage).encoder, torch.randn(2, 5, size)
    torch.testing.assert_close(encoder.blocks[-1](tokens), block(tokens))
    torch.testing.assert_close(encoder.pos_embed.data, torch.full((1, 401, size), 7.0))


def test_edter_second_stage_starts_from_the_first(tmp_path):
    first, second = (model_of("edter", width=1 / 32, stage=stage) for stage in (1, 2))
    save_model(first, tmp_path / "first.safetensors")
    load_pretrained(second, tmp_path / "first.safetensors")
    torch.testing.assert_close(
        second.network.coarse.state_dict(), first.network.coarse.state_dict()
    )


def test_msmsfnet_starts_from_its_classifier(tmp_path):
    model = model_of("msmsfnet-bdcn")
    classifier = MsmsfnetClassifier(3, WIDTH, classes=5)
    save_model(EdgeModel(model.spec, model.front_end, classifier), tmp_path / "c.safetensors")
    load_pretrained(model, tmp_path / "c.safetensors")
    torch.testing.assert_close(model.network.trunk.state_dict(), classifier.trunk.state_dict())
    radar = model_of("msmsfnet", "gr")
    load_pretrained(radar, tmp_path / "c.safetensors")
    assert (
        radar.network.trunk.stages[2][2]
        .join[0]
        .weight.equal(classifier.trunk.stages[2][2].join[0].weight)
    )


def test_unfit_sources_are_refused_with_the_cause(vgg, tmp_path):
    (tmp_path / "vgg.pth").write_bytes(b"a pickle")
    for model, source, cause in [
        (model_of("hed", width=1 / 8), vgg[1], "width 0.125"),
        (model_of("msmsfnet"), vgg[1], "it is a VGG-16"),
        (model_of("hed"), tmp_path / "vgg.pth", "not a safetensors file"),
        (model_of("hed"), "runs/absent.safetensors", "neither a file nor a hub name"),
    ]:
        with pytest.raises(ModelError, match=cause):
            load_pretrained(model, source)
