import pytest

import flowdet
from tests.api.pipeline.cast import graph


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture(scope="module", params=["process", "inline"])
def warm(request):
    with flowdet.Pipeline(graph(replicas=2), executor=request.param) as pipeline:
        yield pipeline
