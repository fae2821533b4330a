"""An arithmetic circuit on the log scale, with equal nodes merged and impossible ones removed.

A node is an integer. It is a constant, a leaf computed from the model's other nodes, or a product
or sum of earlier nodes. Merging makes rows with equal data, such as the all-zero histories of data
augmentation, one subcircuit with a weight. See Darwiche (2003), "A differential approach to
inference in Bayesian networks".
"""

from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, FloatArray, IntArray
from gibbsmith.algebra.constant_folding import fold_constants
from gibbsmith.algebra.elementary import log_sum_exp
from gibbsmith.algebra.expression import Expr, load, make_column, sum_terms
from gibbsmith.algebra.rewrite import select_rows
from gibbsmith.algebra.row_indexing import compute_group_offsets, get_row_keys, group_rows
from gibbsmith.elimination.fingerprints import hash_columns, hash_groups
from gibbsmith.graph.plates import DeterministicPlate
from gibbsmith.native.memory import MemoryAllocator

LOG_ONE, LOG_ZERO = 0, 1  # the first two nodes, whose log values are 0 and -inf

# Nodes are computed in loops of these arities, padded with the identity; empirical. A product with
# more children is a reduction.
_PRODUCT_ARITIES = (2, 4)
_SUM_ARITIES = (2, 3, 4, 8, thresholds.MAX_STATE_COUNT)


class _Layer(NamedTuple):
    """Edges sorted by parent. A child occurs `weights` times in a product, and once in a sum."""

    is_product: bool
    parents: IntArray
    children: IntArray
    weights: FloatArray

    def select_edges(self, mask: BoolArray) -> _Layer:
        return _Layer(self.is_product, self.parents[mask], self.children[mask], self.weights[mask])


class Circuit:
    """A circuit under construction. It has no addresses until `build_plates` is called."""

    def __init__(self) -> None:
        self.node_count = 2
        self._constants: list[tuple[IntArray, FloatArray]] = [
            (np.array([LOG_ONE, LOG_ZERO]), np.array([0, -np.inf]))
        ]
        self._leaves: list[tuple[IntArray, Expr]] = []
        self._layers: list[_Layer] = []

    def _reserve_nodes(self, count: int) -> IntArray:
        self.node_count += count
        return np.arange(self.node_count - count, self.node_count)

    def add_constants(self, log_values: FloatArray) -> IntArray:
        """Return a node for each of the 1-D `log_values`."""
        distinct, kinds = np.unique(log_values, return_inverse=True)
        nodes = self._reserve_nodes(distinct.size)
        self._constants.append((nodes.copy(), distinct))
        nodes[distinct == 0], nodes[distinct == -np.inf] = LOG_ONE, LOG_ZERO
        return nodes[kinds]

    def add_leaves(self, log_value: Expr, row_count: int) -> IntArray:
        """Return a node for each of the `row_count` rows of `log_value`."""
        log_value = fold_constants(log_value)
        first_rows, kinds = group_rows(get_row_keys([log_value]), row_count)
        nodes = self._reserve_nodes(first_rows.size)
        self._leaves.append((nodes, select_rows(log_value, first_rows)))
        return nodes[kinds]

    def add_products(self, groups: IntArray, children: IntArray, group_count: int) -> IntArray:
        """Return the node for each group's product. `groups` and `children` have one shape."""
        is_zero = np.bincount(groups[children == LOG_ZERO], minlength=group_count) > 0
        is_needed = (children != LOG_ONE) & ~is_zero[groups]
        defaults = np.where(is_zero, LOG_ZERO, LOG_ONE)
        return self._add_layer(True, groups[is_needed], children[is_needed], defaults)

    def add_sums(self, groups: IntArray, children: IntArray, group_count: int) -> IntArray:
        """Return the node for each group's sum. `groups` and `children` have one shape."""
        is_needed = children != LOG_ZERO
        defaults = np.full(group_count, LOG_ZERO)
        return self._add_layer(False, groups[is_needed], children[is_needed], defaults)

    def _add_layer(
        self, is_product: bool, groups: IntArray, children: IntArray, nodes: IntArray
    ) -> IntArray:
        """Overwrite `nodes` for the groups that have children, and return it."""
        child_counts = np.bincount(groups, minlength=nodes.size)
        is_only_child = child_counts[groups] == 1
        nodes[groups[is_only_child]] = children[is_only_child]
        if not (compound := np.flatnonzero(child_counts > 1)).size:
            return nodes
        fingerprints = hash_groups(groups, hash_columns(children), nodes.size)[compound]
        first_groups, kinds = np.unique(fingerprints, return_index=True, return_inverse=True)[1:]
        nodes[compound] = self._reserve_nodes(first_groups.size)[kinds]
        is_representative = np.zeros(nodes.size, bool)
        is_representative[compound[first_groups]] = True
        is_kept = is_representative[groups]
        edges = np.sort(nodes[groups[is_kept]] * self.node_count + children[is_kept])
        weights = np.ones(edges.size)
        if is_product:
            edges, counts = np.unique(edges, return_counts=True)
            weights = counts.astype(np.float64)
        self._layers.append(_Layer(is_product, *np.divmod(edges, self.node_count), weights))
        return nodes

    def _find_live_nodes(self, roots: IntArray) -> BoolArray:
        is_live = np.zeros(self.node_count, bool)
        is_live[roots] = True
        for layer in reversed(self._layers):
            is_live[layer.children[is_live[layer.parents]]] = True
        return is_live

    def build_plates(
        self, memory: MemoryAllocator, roots: IntArray
    ) -> tuple[list[DeterministicPlate], IntArray]:
        """Return plates that compute the nodes `roots`, and each node's address in `memory`.

        A node that no root depends on has the address of `LOG_ZERO`.
        """
        is_live = self._find_live_nodes(roots)
        constant_nodes, log_values = map(np.concatenate, zip(*self._constants, strict=True))
        start = memory.allocate_array(log_values.size, log_values)
        addresses = np.full(self.node_count, start + LOG_ZERO)
        addresses[constant_nodes] = start + np.arange(log_values.size)

        def allocate_nodes(nodes: IntArray) -> IntArray:
            new_addresses: IntArray = np.arange(nodes.size) + memory.allocate_array(nodes.size)
            addresses[nodes] = new_addresses
            return new_addresses

        plates = [
            DeterministicPlate(allocate_nodes(nodes[rows]), select_rows(log_value, rows))
            for nodes, log_value in self._leaves
            if (rows := np.flatnonzero(is_live[nodes])).size
        ]
        layers = [layer.select_edges(is_live[layer.parents]) for layer in self._layers]
        if len(layers) > thresholds.MAX_UNROLLED_CIRCUIT_LAYERS:
            layers = [_merge_layers(layers, is_product) for is_product in (True, False)]
        parts = [part for layer in layers for part in _split_by_arity(layer)]
        for layer, _ in parts:
            allocate_nodes(np.unique(layer.parents))
        return plates + [_build_plate(layer, arity, addresses) for layer, arity in parts], addresses


def _merge_layers(layers: list[_Layer], is_product: bool) -> _Layer:
    """Return all layers of one type as one, whose plates are recursive and looped over by level."""
    empty = _Layer(is_product, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    arrays = [layer[1:] for layer in (empty, *layers) if layer.is_product == is_product]
    return _Layer(is_product, *map(np.concatenate, zip(*arrays, strict=True)))


def _split_by_arity(layer: _Layer) -> Iterator[tuple[_Layer, int | None]]:
    """Yield the parts of `layer` with their padded number of children, or None if unlimited."""
    _, parent_indices, counts = np.unique(layer.parents, return_inverse=True, return_counts=True)
    child_counts = counts[parent_indices]
    arities = _PRODUCT_ARITIES if layer.is_product else _SUM_ARITIES
    for smaller_arity, arity in pairwise((0, *arities)):
        if (mask := (smaller_arity < child_counts) & (child_counts <= arity)).any():
            yield layer.select_edges(mask), int(child_counts[mask].max())
    if (mask := child_counts > arities[-1]).any():
        yield layer.select_edges(mask), None


def _build_plate(layer: _Layer, arity: int | None, addresses: IntArray) -> DeterministicPlate:
    parents, rows = np.unique(layer.parents, return_inverse=True)
    if arity is None:
        term = make_column(layer.weights) * load(make_column(addresses[layer.children]))
        return DeterministicPlate(addresses[parents], term, "sum", rows)
    positions = np.arange(rows.size) - compute_group_offsets(rows, parents.size)[rows]
    children = np.full((arity, parents.size), LOG_ONE if layer.is_product else LOG_ZERO)
    weights = np.ones((arity, parents.size))
    children[positions, rows], weights[positions, rows] = layer.children, layer.weights
    terms = [
        make_column(weight) * load(make_column(addresses[child]))
        for weight, child in zip(weights, children, strict=True)
    ]
    value = sum_terms(terms) if layer.is_product else reduce(log_sum_exp, terms)
    return DeterministicPlate(addresses[parents], value)
