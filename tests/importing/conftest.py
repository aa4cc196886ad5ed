import pytest

from tests.importing.support import write_graph, write_labelled


@pytest.fixture(scope="package")
def labelled(tmp_path_factory):
    return write_labelled(tmp_path_factory.mktemp("labelled"), 20, 10)


@pytest.fixture(scope="package")
def graph(tmp_path_factory):
    return write_graph(tmp_path_factory.mktemp("graph") / "tone.onnx")
