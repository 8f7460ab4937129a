import pkgutil

import pytest
import torch
from torch.nn import functional as F

from sar_edges.detection.tiling import round_up
from sar_edges.errors import ModelError, UsageError
from sar_edges.models.architectures import ARCHITECTURES, CLASSIFIERS
from sar_edges.models.layers import cascades
from sar_edges.models.model import build_model
from sar_edges.models.multiscale import at_scales
from sar_edges.models.spec import ModelSpec
from sar_edges.models.vgg import Vgg16

PARAMETERS = {  # at width 1, with 3 channels and with GR's 4
    "msmsfnet": (15_747_103, 15_747_487),
    "msmsfnet-bdcn": (15_755_197,),
    "hed": (14_716_171, 14_716_747),
    "rcf": (14_803_781, 14_804_357),
    "bdcn": (16_301_528, 16_302_104),
    "cats": (14_846_788, 14_847_364),
    "dexined": (35_083_403, 35_083_691),
    "ban": (15_074_712,),
    "edter": (467_169_731,),
    "msmsfnet-classifier": (16_252_008,),
}
PAPERS = [name for name in PARAMETERS if name in ARCHITECTURES]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(name, channels=1, width=1 / 32, **options):
    return pkgutil.resolve_name((ARCHITECTURES | CLASSIFIERS)[name])(channels, width, **options)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def blobs(crops=2, side=32):
    """Speckled two-level crops, and their outlines."""
    inside = F.interpolate(torch.randn(crops, 1, 3, 3), side, mode="bicubic") > 0
    outline = F.max_pool2d(inside.float(), 3, 1, 1) * ~inside
    return (1 + 3 * inside) * torch.empty(inside.shape).exponential_().sqrt(), outline


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts_are_the_published_ones(name):
    with torch.device("meta"):
        for channels, expected in enumerate(PARAMETERS[name], 3):
            assert count(network(name, channels, 1.0)) == expected


@pytest.mark.parametrize("name", PAPERS)
def test_each_network_overfits_a_few_crops(name):
    model = build_model(ModelSpec(name, "gr", 1 / 16, {"batch_norm": True}))
    amplitude, labels = blobs()
    features = model.features(amplitude, torch.ones_like(amplitude))
    optimiser = torch.optim.AdamW(model.parameters(), 1e-2, fused=True)
    for _ in range(60 if name == "dexined" else 20):
        optimiser.zero_grad()
        model.network.loss(model.network(features), labels).backward()
        optimiser.step()
    strength = model(amplitude).detach()
    on, off = strength[labels == 1], strength[labels == 0]
    assert (on[:, None] > off).float().mean() > 0.95  # the area under the ROC curve
    assert on.mean() > off.mean() + 0.2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PAPERS)
def test_every_parameter_gets_a_finite_gradient_in_mixed_precision(name, device):
    net = network(name, 3).to(device, memory_format=torch.channels_last)
    labels = torch.stack([torch.full((1, 16, 32), value) for value in (0.0, 1.0, -1.0, 0.3)])
    with torch.autocast(device, torch.bfloat16):
        maps = net(50 * torch.randn(4, 3, 16, 32, device=device))
        loss = net.loss(maps, labels.to(device))
    loss.backward()
    assert {each.shape for each in maps} == {labels.shape}
    assert loss.dtype == torch.float32
    assert all(parameter.grad.isfinite().all() for parameter in net.parameters())


@pytest.mark.parametrize(
    "name", ["msmsfnet", "msmsfnet-bdcn", "hed", "rcf", "bdcn", "dexined", "ban"]
)
def test_the_margin_is_the_true_reach(name):
    net = network(name, **({"gate": "none"} if name == "ban" else {})).eval()
    assert net.tile_independent
    start, end = net.margin + 32, net.margin + 32 + net.alignment
    features = torch.zeros(1, 1, 16, start + end)
    features[..., start:end] = torch.nan  # which reaches all that depends on it, however weakly
    with torch.no_grad():
        reached = net(features)[-1].isnan().any(2).flatten().nonzero()
    reach = max(start - reached.min(), reached.max() + 1 - end)
    assert net.margin - net.alignment < reach <= net.margin


@pytest.mark.parametrize("name", ["msmsfnet", "hed", "rcf", "dexined"])
def test_an_aligned_tile_equals_the_whole(name):
    net = network(name).eval()
    margin, step = net.margin, net.alignment
    features = torch.randn(1, 1, 2 * margin + 3 * step, 16)
    with torch.no_grad():
        whole, tile = net(features)[-1], net(features[:, :, step:-step])[-1]
    inner = whole[:, :, margin + step : -margin - step]
    torch.testing.assert_close(tile[:, :, margin:-margin], inner)


@pytest.mark.parametrize(
    ("stage", "factor", "offset"), [(1, 2, 1), (2, 4, 2), (3, 8, 4), (4, 8, 0)]
)
def test_upsampling_is_the_papers_transposed_convolution_away_from_borders(stage, factor, offset):
    side = 64 // factor - (stage == 4)
    maps = torch.randn(1, 1, side, side)
    taps = 1 - (torch.arange(2 * factor) - factor + 0.5).abs() / factor
    expected = F.conv_transpose2d(maps, torch.outer(taps, taps)[None, None], stride=factor)
    expected = expected[..., offset : offset + 64, offset : offset + 64]
    ours = Vgg16(1, 1 / 32, False, dilated=True).to_input_size(maps, stage)
    torch.testing.assert_close(ours[..., 8:-8, 8:-8], expected[..., 8:-8, 8:-8])


def test_cascades_add_earlier_scores_without_training_them():
    scores = [torch.tensor([[1.0, 2.0]]).mul(10**power).requires_grad_() for power in range(3)]
    maps = cascades(scores)
    assert [each.item() for each in maps] == [1, 11, 111, 222, 220, 200]
    maps[2].backward()
    assert scores[0].grad is None
    assert scores[2].grad.tolist() == [[1, 0]]


@pytest.mark.parametrize("name", PAPERS)
def test_the_inference_form_has_no_batch_norm_and_the_same_fused_map(name):
    net = network(name, 2, batch_norm=True)
    features = torch.randn(2, 2, 32, 48)
    with torch.no_grad():
        net(1 + 2 * features)  # moves the batch statistics
        fast = net.for_inference()
        assert net.training
        torch.testing.assert_close(fast(features)[-1], net.eval()(features)[-1], atol=1e-4, rtol=0)
    assert not any(isinstance(each, torch.nn.BatchNorm2d) for each in fast.modules())


@pytest.mark.parametrize(
    ("name", "parameter", "rate", "decay"),
    [
        ("rcf", "trunk.stages.0.0.0.weight", 1, 0.5),
        ("rcf", "trunk.stages.4.2.0.bias", 200, 0),
        ("rcf", "reducers.1.0.weight", 0.1, 0.5),
        ("hed", "fusion.mix.weight", 0.001, 0.5),
        ("bdcn", "reducers.1.0.1.levels.0.0.weight", 1, 0.5),
        ("bdcn", "reducers.1.0.2.weight", 0.1, 0.5),
        ("cats", "trunk.stages.3.0.0.weight", 0.01, 0.5),
        ("cats", "trunk.stages.4.0.0.weight", 1, 0.5),
        ("msmsfnet-bdcn", "scores.0.bias", 0.2, 0),
        ("edter", "fine.paths.0.0.weight", 1, 0.5),
        ("edter", "fine.score.bias", 10, 0.5),
    ],
)
def test_fine_tuning_rates_follow_the_papers(name, parameter, rate, decay):
    with torch.device("meta"):
        net = network(name)
    groups = net.parameter_groups(1.0, 0.5)
    assert sum(len(group["params"]) for group in groups) == len(list(net.parameters()))
    wanted = net.get_parameter(parameter)
    (group,) = (each for each in groups if any(member is wanted for member in each["params"]))
    assert (group["lr"], group["weight_decay"]) == (rate, decay)


@pytest.mark.parametrize(
    ("options", "sides"),
    [
        ({}, 10),
        ({"branches": 0}, 5),
        ({"branches": 1, "gate": "max"}, 6),
        ({"branches": 3, "first": "top-down", "gate": "average"}, 14),
        ({"flow": "predictions"}, 10),
        ({"gate": "none", "deep_supervision": False}, 10),
    ],
)
def test_ban_ablations_use_all_their_parameters(options, sides):
    net = network("ban", **options)
    amplitude, labels = blobs(side=16)
    maps = net(amplitude)
    net.loss(maps, labels).backward()
    assert len(maps) == sides + 1
    assert all(parameter.grad is not None for parameter in net.parameters())


def test_ban_flows_in_the_chosen_direction():
    def deepest_stage_reaches_first_step(first):
        net = network("ban", branches=1, first=first)
        net(torch.randn(1, 1, 16, 16))[1].sum().backward()
        return net.reducers[4][0].weight.grad is not None

    assert deepest_stage_reaches_first_step("top-down")
    assert not deepest_stage_reaches_first_step("bottom-up")


@pytest.mark.parametrize(
    ("name", "options"),
    [("ban", {"gate": "mean"}), ("edter", {"stage": 3}), ("edter", {"crop": 100})],
)
def test_a_wrong_option_is_named(name, options):
    with pytest.raises(ModelError, match=f"{next(iter(options))} is"):
        network(name, **options)


def test_edter_second_stage_leaves_the_first_untouched():
    net = network("edter", stage=2).train()
    before = {name: each.clone() for name, each in net.state_dict().items()}
    optimiser = torch.optim.SGD(net.parameter_groups(1e-3, 0.1))
    amplitude, labels = blobs()
    net.loss(net(amplitude), labels).backward()
    optimiser.step()
    changed = {name for name, each in net.state_dict().items() if not each.equal(before[name])}
    assert {name.split(".")[0] for name in changed} == {"fine", "fusion"}


def test_edter_local_stage_keeps_its_quadrants_apart():
    stage = network("edter").fine.eval()
    features = torch.randn(2, 1, 96, 128)
    features[1, 0, 0, -1] = torch.nan
    with torch.no_grad():
        reached = stage(features)[0].isnan().any(1)
    assert reached[1, :48, 64:].all()
    assert not (reached[0].any() or reached[1, 64:].any() or reached[1, :, :48].any())


def test_the_classifier_learns():
    net = network("msmsfnet-classifier", classes=2, batch_norm=True)
    images = torch.randn(4, 1, 1, 8).expand(4, 1, 8, 8)
    images, classes = torch.cat([images, images.mT]), torch.arange(8) // 4
    optimiser = torch.optim.Adam(net.parameters(), 1e-2, fused=True)
    for _ in range(15):
        optimiser.zero_grad()
        net.loss(net(images), classes).backward()
        optimiser.step()
    assert net(images)[-1].argmax(1).equal(classes)


@torch.no_grad()
def test_multi_scale_averages_strength_from_resized_gr_maps():
    model = build_model(ModelSpec("hed", "gr", 1 / 16)).eval()
    amplitude = blobs(1, 64)[0]
    features = model.features(amplitude, torch.ones_like(amplitude))
    strengths = [
        model.network(F.interpolate(features, side, mode="bilinear"))[-1].sigmoid()
        for side in (32, 64, 96)
    ]
    expected = sum(F.interpolate(each, 64, mode="bilinear") for each in strengths) / 3
    torch.testing.assert_close(at_scales(model)(amplitude), expected)
    odd = amplitude[..., :37, :51]
    torch.testing.assert_close(at_scales(model, [1])(odd), model(odd))
    with pytest.raises(UsageError, match="scales"):
        at_scales(model, [0])


@torch.no_grad()
def test_edter_is_tested_in_sliding_windows():
    model = build_model(ModelSpec("edter", "optical", 1 / 32, {"crop": 96, "stage": 1})).eval()
    image = 255 * torch.rand(1, 3, 32, 176)
    whole = at_scales(model, [1])(image)
    first, last = model(image[..., :96]), model(image[..., 80:])
    torch.testing.assert_close(whole[..., :80], first[..., :80])
    torch.testing.assert_close(whole[..., 80:96], (first[..., 80:] + last[..., :16]) / 2)


def test_narrow_dexined_trains_channels_last_in_float32():
    model = build_model(ModelSpec("dexined", "gr", 0.125)).to(memory_format=torch.channels_last)
    image, outline = blobs(4, 128)
    model.network.loss(model.logits(image), outline).backward()
    assert model.network.past2[0].weight.grad.abs().sum() > 0


@pytest.mark.parametrize("context", [0, 1, 3])
def test_compacts_margin_covers_its_context(context):
    model = build_model(ModelSpec("compact", "ratio", 0.1, {"context": context})).eval()
    margin = round_up(model.margin, model.alignment)  # as tiles are cut
    start, end = margin + 32, margin + 48
    image = torch.ones(1, 1, 16, start + end)
    image[..., start:end] = torch.nan
    with torch.no_grad():
        reached = model(image).isnan().any(2).flatten().nonzero()
    assert margin - model.alignment < max(start - reached.min(), reached.max() + 1 - end) <= margin


def test_context_added_to_a_trained_network_changes_nothing_at_first():
    plain, wide = network("compact").eval(), network("compact", context=2, dropout=0.5).eval()
    wide.load_state_dict(plain.state_dict(), strict=False)
    features = torch.randn(8, 1, 32, 32)
    assert torch.equal(plain(features)[-1], wide(features)[-1])
    assert not torch.equal(wide.train()(features)[-1], wide(features)[-1])
