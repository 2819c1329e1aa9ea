import functools

import pytest

from tests.backends.native.harness import RandomModel


@pytest.fixture(scope="session")
def random_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("random-models")
    return functools.cache(lambda name: RandomModel(name, folder))
