"""The string and graph kernels match their definitions, and train through the estimators."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from gpusvm import SVC, SVDD, certify, kernel_matrix
from gpusvm.kernels import Spectrum, WeisfeilerLehman

TEXTS = st.lists(st.text("aA é\n", max_size=9), min_size=1, max_size=5)


@pytest.fixture
def nx():
    return pytest.importorskip("networkx")


def count_matching_substrings(a, b, k):
    return sum(a[i : i + k] == b[j : j + k] for i in range(len(a) - k + 1) for j in range(len(b) - k + 1))


def list_subtrees(graph, rounds):
    """Each node's unfolded neighbourhood at each depth, as nested tuples."""
    labels = {node: str(label) for node, label in graph.nodes(data="label")}
    subtrees = list(labels.values())
    for _ in range(rounds):
        labels = {node: (labels[node], *sorted(labels[other] for other in graph[node])) for node in graph}
        subtrees += labels.values()
    return subtrees


def make_motif_strings(n):
    """Random DNA, that contains a motif or its reverse, so that letter counts are uninformative."""
    rng = np.random.default_rng(0)
    y = np.arange(n) % 2
    flanks = ["".join(rng.choice(list("ACGT"), 8)) for _ in range(2 * n)]
    return [flanks[i] + ("GATTACCGCAGT", "TGACGCCATTAG")[y[i]] + flanks[n + i] for i in range(n)], y


@given(TEXTS, TEXTS, st.integers(1, 3), st.booleans())
def test_spectrum_counts_matching_substrings(new_texts, training_texts, k, normalize):
    training_texts = [*training_texts, "aaa"]
    expected = np.array(
        [[count_matching_substrings(a, b, k) for b in training_texts] for a in new_texts], float
    )
    if normalize:
        new_diagonal = [count_matching_substrings(a, a, k) or 1 for a in new_texts]
        training_diagonal = [count_matching_substrings(b, b, k) or 1 for b in training_texts]
        expected /= np.outer(new_diagonal, training_diagonal) ** 0.5
    assert_allclose(
        kernel_matrix(new_texts, training_texts, kernel=Spectrum(k, normalize=normalize)), expected
    )


def test_substrings_too_long_for_one_integer_stay_distinct():
    texts = ["a" + "bc" * 50, "d" + "bc" * 50, "é𝄞" * 60]
    expected = [[count_matching_substrings(a, b, 70) for b in texts] for a in texts]
    assert_array_equal(kernel_matrix(texts, kernel=Spectrum(70)), expected)


def test_unseen_substrings_count_in_distances():
    svdd = SVDD(nu=0, kernel=Spectrum(1), tol=1e-9).fit(["a", "b"])
    assert_allclose(svdd.decision_function(["a", "azz", b"azz"]), [0, -4, -4], atol=1e-6)


def test_strings_are_classified_on_every_device(device):
    strings, y = make_motif_strings(40)
    kernel = Spectrum(4)
    model = SVC(kernel=kernel, device=device).fit(strings[:30], y[:30])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(strings[30:]), y[30:])
    assert certify(model, strings[:30], y[:30]).kkt_gap <= model.tol
    assert not hasattr(kernel, "vectorizer_")


def test_a_search_tunes_the_substring_length():
    strings, y = make_motif_strings(60)
    search = GridSearchCV(SVC(kernel=Spectrum()), {"kernel__k": [1, 4]}, cv=3).fit(np.array(strings), y)
    assert search.best_params_ == {"kernel__k": 4}
    assert search.best_score_ == 1


@pytest.mark.parametrize("rounds", [0, 1, 3])
def test_weisfeiler_lehman_counts_matching_subtrees(nx, rounds):
    rng = np.random.default_rng(0)
    graphs = [nx.gnp_random_graph(6, 0.3, seed=seed) for seed in range(12)]
    for graph in graphs:  # labels that are ambiguous when concatenated without quotes
        nx.set_node_attributes(graph, {node: rng.choice(["1", "11", "é"]) for node in graph}, "label")
    trees = [list_subtrees(graph, rounds) for graph in graphs]
    expected = [[sum(map(left.count, right)) for right in trees[:8]] for left in trees]
    assert_array_equal(kernel_matrix(graphs, graphs[:8], kernel=WeisfeilerLehman(rounds)), expected)


def test_edge_labels_are_optional_and_graphs_are_not_modified(nx):
    single, double = (nx.Graph([(0, 1, {"bond": bond})]) for bond in (1, 2))
    assert_array_equal(kernel_matrix([single, double], kernel=WeisfeilerLehman(1)), [[8, 8], [8, 8]])
    with_bonds = WeisfeilerLehman(1, edge_label="bond")
    assert_array_equal(kernel_matrix([single, double], kernel=with_bonds), [[8, 4], [4, 8]])
    assert (single.nodes[0], single.edges[0, 1]) == ({}, {"bond": 1})


def test_unlabelled_graphs_cross_validate(nx):
    graphs = [make_graph(size) for size in range(5, 20) for make_graph in (nx.cycle_graph, nx.path_graph)]
    model = SVC(C=100, kernel=WeisfeilerLehman(2, normalize=True))
    assert cross_val_score(model, graphs, [0, 1] * 15, cv=3).mean() > 0.9


@pytest.mark.parametrize(
    ("kernel", "objects", "error", "message"),
    [
        (Spectrum(0), ["ab"], ValueError, "k == 0"),
        (Spectrum(3), ["ab", ""], ValueError, "too small"),
        (Spectrum(1), "ab", ValueError, "sequence"),
        (Spectrum(1), np.array([["a"], ["b"]]), ValueError, "one-dimensional"),
        (Spectrum(1), ["a", None], TypeError, "takes strings"),
        (WeisfeilerLehman(-1), [], ValueError, "rounds == -1"),
    ],
)
def test_invalid_input_raises(kernel, objects, error, message):
    with pytest.raises(error, match=message):
        kernel.fit(objects)


def test_invalid_graphs_raise(nx):
    for other in nx.DiGraph([(0, 1)]), nx.MultiGraph([(0, 1)]), "CCO":
        with pytest.raises(TypeError, match="simple undirected"):
            WeisfeilerLehman().fit([other])
    with pytest.raises(ValueError, match="node 0 of a graph has no attribute 'atom'"):
        WeisfeilerLehman(node_label="atom").fit([nx.path_graph(2)])
    with pytest.raises(NotFittedError):
        WeisfeilerLehman().transform([nx.path_graph(2)])
