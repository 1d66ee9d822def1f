"""Fixtures that need PaddleSpeech, which they import on first use."""

from functools import partialmethod

import pytest


@pytest.fixture(scope="session")
def recipe_directory(tmp_path_factory):
    """A recipe's directory with the files of a small model of each type."""
    import recipe

    directory = tmp_path_factory.mktemp("recipe")
    recipe.create_recipe_directory(directory)
    recipe.add_other_models(directory)
    return directory


@pytest.fixture(scope="session")
def pinyin_tables():
    """Load pypinyin's phrase tables once. That takes seconds, and each Chinese frontend would repeat it."""
    from paddlespeech.t2s.frontend.zh_frontend import Frontend

    Frontend(g2p_model="pypinyin")


@pytest.fixture
def in_recipe(recipe_directory, pinyin_tables, monkeypatch):
    """Change to `recipe_directory`, and apply the patches of `offline/sitecustomize.py` to this process."""
    monkeypatch.chdir(recipe_directory)
    monkeypatch.setenv("PPSPEECH_HOME", str(recipe_directory / "home"))
    from paddlespeech.cli import utils
    from paddlespeech.t2s.frontend.zh_frontend import Frontend

    monkeypatch.setattr(utils, "_note_one_stat", lambda *arguments: None)
    monkeypatch.setattr(Frontend, "__init__", partialmethod(Frontend.__init__, g2p_model="pypinyin"))
    monkeypatch.setattr(Frontend, "_init_pypinyin", lambda frontend: None)
    return recipe_directory


@pytest.fixture(scope="session")
def frontends(nltk_data, pinyin_tables, tmp_path_factory):
    """The Chinese, English and mixed frontends, which share one phone map."""
    import synthesis_helpers

    return synthesis_helpers.Frontends(tmp_path_factory.mktemp("phones"))
