from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sar_edges.errors import RecipeError
from sar_edges.recipes import load_recipe
from sar_edges.training.recipe import Recipe
from sar_edges.training.start import fresh_model

PAPERS = Path(__file__).parents[2] / "models/papers"
BASE = """
[model]
architecture = "hed"
options = { batch_norm = true }
[data]
sources = "set"
[schedule]
steps = 5
"""


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "base.toml"
    path.write_text(BASE)
    return path


def test_bases_then_the_file_then_overrides(base, tmp_path):
    (tmp_path / "wide.toml").write_text("model = { width = 2 }\nseed = 1")
    text = f"base = ['{base}', 'wide.toml']\r\nseed = 2\r\nmodel.options.balance = 1.2\r\n"
    (tmp_path / "own.toml").write_text(text, encoding="utf-8-sig")
    overrides = ["schedule.steps=9", "data.sources=my set/é", "augment.scales = [0.5, 2]"]
    recipe = load_recipe(tmp_path / "own.toml", Recipe, overrides)
    assert (recipe.seed, recipe.model.width, recipe.schedule.steps) == (2, 2, 9)
    assert recipe.model.options == {"batch_norm": True, "balance": 1.2}
    assert (recipe.data.sources, recipe.augment.scales) == (["my set/é"], [0.5, 2])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.rate=1", r"unknown key optimizer \(did you mean optimiser\?\)"),
        ("labels.sof=true", r"unknown key labels.sof \(did you mean soft\?\)"),
        ("optimiser.rate=-1", "optimiser.rate = -1: input should be greater than 0"),
        ("optimiser.rate=nan", "optimiser.rate = nan"),
        ("model.architecture=hedd", "model.architecture = 'hedd': choose from .*msmsfnet"),
        ("augment.scales=[2, 1]", r"augment.scales = .*\[lowest, highest\]"),
        ("schedule.steps=0", "give schedule.steps"),
        ("validation.split=val+test", "validation.split .* no honest test score"),
        ("data.kind=classes", "a classifier and"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_errors_name_the_key(base, override, message):
    with pytest.raises(RecipeError, match=message):
        load_recipe(base, Recipe, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "own.toml"', "its own base"),
        ('base = "none.toml"', "the base of .*own.toml"),
        ("seed = = 1", "line 1"),
        ("seed = " + "[" * 5000, "not TOML"),
        ("a." * 5000 + "a = 1", "model is missing"),
    ],
    ids=range(5),
)
def test_broken_files_are_refused(tmp_path, text, message):
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(RecipeError, match=message):
        load_recipe(tmp_path / "own.toml", Recipe)


@given(
    st.sampled_from(
        ["seed", "data", "data.crop", "labels.share", "augment.scales", "speckle.looks"]
    ),
    st.sampled_from(["[]", "{}", "[[1]]", "-inf", "1e400", "'x'", "1979-05-27", "9" * 5000, ""]),
)
def test_absurd_values_are_refused_by_name(base, key, value):
    if (key, value) != ("data", "{}"):
        with pytest.raises(RecipeError, match=key):
            load_recipe(base, Recipe, [f"{key}={value}"])


def test_every_recipe_of_the_papers_builds_its_network():
    paths = [path for path in PAPERS.glob("*/*.toml") if path.parent.name != "parts"]
    recipes = [load_recipe(path, Recipe) for path in paths]
    assert len({recipe.model_dump_json() for recipe in recipes}) == len(recipes) > 50
    specs = {repr(recipe.model.spec): recipe.model.spec for recipe in recipes}
    with torch.device("meta"):
        for spec in specs.values():
            assert next(fresh_model(spec).parameters()).is_meta
