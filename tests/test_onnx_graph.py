"""A torch network as a stored ONNX graph."""

import pickle

import numpy as np
import pytest

from nusa.preprocessing.onnx_graph import GRAPH, StoredGraph, check_graph, trace_graph
from nusa.support.errors import InputError

torch = pytest.importorskip("torch")
onnxruntime = pytest.importorskip("onnxruntime")

X = np.random.default_rng(0).normal(size=(5, 200)).astype(np.float32)


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return torch.nn.Linear(200, 100)


@pytest.fixture(scope="module")
def graph(net):
    return StoredGraph(trace_graph(net, lambda x: [net(x)], {"x": X[:2]}))


def outputs_of(net, x):
    return x @ net.weight.detach().numpy().T + net.bias.detach().numpy()


def test_a_graph_gives_the_outputs_of_its_network_for_any_batch_size(net, graph):
    np.testing.assert_allclose(graph.run({"x": X})[0], outputs_of(net, X), atol=1e-5)


def test_large_weights_are_stored_once_beside_the_graph(net, graph):
    assert graph.state[GRAPH].nbytes < net.weight.numel()


def test_the_whole_onnx_model_runs_by_itself(net, graph):
    session = onnxruntime.InferenceSession(graph.to_onnx().SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": X})[0], outputs_of(net, X), atol=1e-5)


def test_a_graph_that_has_run_can_be_pickled(graph):
    expected = graph.run({"x": X})
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(graph)).run({"x": X}), expected)


def test_the_check_finds_a_branch_that_tracing_has_fixed(net):
    def run(x):
        return [net(x) if len(x) == 2 else -net(x)]

    traced = StoredGraph(trace_graph(net, run, {"x": X[:2]}))
    check_graph(traced, [({"x": X[:2]}, [outputs_of(net, X[:2])])])
    with pytest.raises(InputError, match="other features"):
        check_graph(traced, [({"x": X}, [-outputs_of(net, X)])])


def test_a_damaged_graph_is_refused(graph):
    with pytest.raises(InputError, match="cannot be loaded"):
        StoredGraph(graph.state | {GRAPH: graph.state[GRAPH][:50]}).run({"x": X})
