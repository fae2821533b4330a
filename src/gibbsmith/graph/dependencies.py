"""Dependency analysis of plates: topological order, recursion levels, ancestors and descendants."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate

import numpy as np

from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.expression import Expr
from gibbsmith.algebra.row_indexing import compute_group_offsets
from gibbsmith.graph.plates import Plate
from gibbsmith.graph.read_sets import ReadSet


class CycleError(Exception):
    """Raised if each address in `cycle` depends on the next, and the last on the first."""

    def __init__(self, cycle: list[int]) -> None:
        self.cycle = cycle


def find_strong_components(parents: Sequence[Sequence[int]]) -> list[list[int]]:
    """Return the strongly connected components of a directed graph, parents first.

    `parents[v]` lists the parents of vertex v. This is an iterative form of Gabow (2000), "Path-
    based depth-first search for strong and biconnected components".
    """
    components: list[list[int]] = []
    depth: dict[int, int] = {}
    assigned: set[int] = set()
    stack: list[int] = []
    roots: list[int] = []
    for start in range(len(parents)):
        call_stack = [] if start in depth else [(start, iter(parents[start]))]
        while call_stack:
            vertex, remaining = call_stack[-1]
            if vertex not in depth:
                depth[vertex] = len(stack)
                roots.append(len(stack))
                stack.append(vertex)
            for parent in remaining:
                if parent not in depth:
                    call_stack.append((parent, iter(parents[parent])))
                    break
                while parent not in assigned and roots[-1] > depth[parent]:
                    roots.pop()
            else:
                call_stack.pop()
                if roots[-1] == depth[vertex]:
                    components.append(sorted(stack[roots.pop() :]))
                    del stack[depth[vertex] :]
                    assigned.update(components[-1])
    return components


class StrongComponent:
    """One plate, or several mutually dependent plates that are computed level by level.

    Nodes are numbered consecutively across `plates`, and those of plate k start at
    `node_offsets[k]`. `is_recursive` is true if the plates read nodes of this component.
    """

    def __init__(self, plates: Sequence[Plate], is_recursive: bool = False) -> None:
        self.plates, self.is_recursive = list(plates), is_recursive
        self.node_offsets = np.array([0, *accumulate(plate.node_count for plate in plates)])

    def __repr__(self) -> str:
        return f"StrongComponent({self.plates}, is_recursive={self.is_recursive})"

    @cached_property
    def edges(self) -> tuple[IntArray, IntArray]:
        """The parent and child node indices of each edge within the component, sorted by parent."""
        addresses = np.concatenate([plate.addresses for plate in self.plates])
        offset_plates = list(zip(self.plates, self.node_offsets, strict=False))
        base_address = int(addresses.min()) - 1
        writer_indices = np.full(addresses.max() - base_address + 2, -1, np.int32)
        writer_indices[addresses - base_address] = np.concatenate(
            [start + x.element_nodes for x, start in offset_plates]
        )
        parents: list[IntArray] = [np.zeros(0, np.int32)]
        children: list[IntArray] = [np.zeros(0, np.int32)]
        for plate, start in offset_plates:
            for read_set, row_nodes in plate.read_sets:
                if (
                    writer_indices.take(read_set.list_addresses() - base_address, mode="clip").max()
                    >= 0
                ):
                    rows, read_addresses = read_set.list_row_address_pairs(row_nodes.size)
                    parent = writer_indices.take(read_addresses - base_address, mode="clip")
                    parents.append(parent[parent >= 0])
                    children.append(start + row_nodes[rows[parent >= 0]])
        edge_parents: IntArray = np.concatenate(parents)
        edge_children: IntArray = np.concatenate(children)
        order = np.argsort(edge_parents, kind="stable")
        return edge_parents[order], edge_children[order]

    @cached_property
    def levels(self) -> IntArray:
        """The length of the longest path to each node. Raises `CycleError` if there is a cycle."""
        node_count, (parent, child) = int(self.node_offsets[-1]), self.edges
        # Kahn's algorithm on lists: a time series has one node per level, too few for NumPy calls.
        in_degrees = np.bincount(child, minlength=node_count).tolist()
        edge_offsets = compute_group_offsets(parent, node_count).tolist()
        children, levels = child.tolist(), [0] * node_count
        queue = [node for node in range(node_count) if not in_degrees[node]]
        for node in queue:
            for successor in children[edge_offsets[node] : edge_offsets[node + 1]]:
                in_degrees[successor] -= 1
                if not in_degrees[successor]:
                    levels[successor] = levels[node] + 1
                    queue.append(successor)
        if len(queue) < node_count:
            raise CycleError(self._find_cycle(np.array(in_degrees) > 0))
        return np.array(levels)

    def _find_cycle(self, is_unsorted: BoolArray) -> list[int]:
        parent, child = self.edges
        unsorted_parents = dict(
            zip(
                child[is_unsorted[parent]].tolist(),
                parent[is_unsorted[parent]].tolist(),
                strict=True,
            )
        )
        path: dict[int, None] = {}
        node = int(is_unsorted.argmax())
        while node not in path:
            path[node] = None
            node = unsorted_parents[node]
        first_addresses = [
            x.addresses[compute_group_offsets(x.element_nodes, x.node_count)[:-1]]
            for x in self.plates
        ]
        cycle = list(path)[list(path).index(node) :]
        return [int(address) for address in np.concatenate(first_addresses)[cycle]]

    @cached_property
    def connected_components(self) -> IntArray:
        """The label of each node's weakly connected component, shape (nodes,)."""
        labels, (parents, children) = np.arange(self.node_offsets[-1]), self.edges
        while (labels[parents] != labels[children]).any():
            np.minimum.at(
                labels,
                np.maximum(labels[parents], labels[children]),
                np.minimum(labels[parents], labels[children]),
            )
            while (labels[labels] != labels).any():
                labels = labels[labels]
        return labels

    def include_ancestors(self, is_selected: BoolArray) -> BoolArray:
        """Return the node mask `is_selected`, shape (nodes,), extended to all ancestors."""
        if is_selected.all() or not is_selected.any():
            return is_selected
        parent, child = self.edges
        order, mask = np.argsort(-self.levels[child], kind="stable"), is_selected.tolist()
        for parent_node, child_node in zip(
            parent[order].tolist(), child[order].tolist(), strict=True
        ):
            mask[parent_node] |= mask[child_node]
        return np.array(mask)


def map_addresses_to_plates(plates: Sequence[Plate]) -> IntArray:
    """Return, for each address, the index in `plates` of the plate that defines it, or -1.

    The last entry is -1, so that clipped, out-of-range addresses map to no plate.
    """
    writer_indices = np.full(
        max((int(x.addresses.max()) for x in plates), default=0) + 2, -1, np.int32
    )
    for index, plate in enumerate(plates):
        writer_indices[plate.addresses] = index
    return writer_indices


def sort_topologically(plates: Sequence[Plate]) -> list[StrongComponent]:
    """Return the strongly connected components of `plates`, parents first."""
    writer_indices = map_addresses_to_plates(plates)
    parents = []
    for plate in plates:
        is_parent = np.zeros(len(plates) + 1, bool)
        for read_set, _ in plate.read_sets:
            is_parent[writer_indices.take(read_set.list_addresses(), mode="clip")] = True
        parents.append(np.flatnonzero(is_parent[:-1]).tolist())
    return [
        StrongComponent([plates[i] for i in group], len(group) > 1 or group[0] in parents[group[0]])
        for group in find_strong_components(parents)
    ]


def mark_read_addresses(mask: BoolArray, exprs: Iterable[Expr]) -> None:
    """Set `mask`, indexed by address, in place at every address that `exprs` may read."""
    for read in dict.fromkeys(x for expr in exprs for x in expr.loads):
        mask.put(ReadSet.from_load(read).list_addresses(), True, mode="clip")


def find_ancestors(
    components: Sequence[StrongComponent], required_mask: BoolArray
) -> list[tuple[Plate, IntArray]]:
    """Find the nodes at the required addresses and all their ancestors.

    Parameters
    ----------
    components
        In topological order.
    required_mask
        Indexed by address. Modified in place: every address that the nodes read is set.

    Returns
    -------
    ancestors
        Pairs of a plate and its node indices, in topological order.
    """
    ancestors: list[tuple[Plate, IntArray]] = []
    for component in reversed(components):
        is_required = np.zeros(component.node_offsets[-1], bool)
        for plate, start in zip(component.plates, component.node_offsets, strict=False):
            is_required[start + plate.element_nodes[required_mask[plate.addresses]]] = True
        if component.is_recursive:
            is_required = component.include_ancestors(is_required)
        for plate, start in zip(component.plates, component.node_offsets, strict=False):
            if (plate_mask := is_required[start : start + plate.node_count]).any():
                ancestors.append((plate, np.flatnonzero(plate_mask)))
                for read_set, row_nodes in plate.read_sets:
                    required_reads = (
                        read_set
                        if plate_mask.all()
                        else read_set.select_rows(np.flatnonzero(plate_mask[row_nodes]))
                    )
                    required_mask.put(required_reads.list_addresses(), True, mode="clip")
    return ancestors[::-1]


def find_descendants(
    components: Sequence[StrongComponent], changed_mask: BoolArray
) -> list[tuple[StrongComponent, IntArray]]:
    """Find the nodes that may depend on the changed addresses.

    In a recursive component, every node connected to an affected node is included.

    Parameters
    ----------
    components
        In topological order.
    changed_mask
        Indexed by address. Modified in place: the addresses of the descendants are set.

    Returns
    -------
    descendants
        Pairs of a component and its node indices, in topological order.
    """
    descendants: list[tuple[StrongComponent, IntArray]] = []
    for component in components:
        is_affected = np.zeros(component.node_offsets[-1], bool)
        for plate, start in zip(component.plates, component.node_offsets, strict=False):
            for read_set, row_nodes in plate.read_sets:
                if read_set.intersects(changed_mask):
                    is_affected[
                        start
                        + row_nodes[read_set.find_intersecting_rows(changed_mask, row_nodes.size)]
                    ] = True
        if not is_affected.any():
            continue
        if component.is_recursive:
            is_affected = np.isin(
                component.connected_components, component.connected_components[is_affected]
            )
        descendants.append((component, np.flatnonzero(is_affected)))
        for plate, start in zip(component.plates, component.node_offsets, strict=False):
            changed_mask[plate.addresses[is_affected[start + plate.element_nodes]]] = True
    return descendants


def find_required_components(
    plates: Sequence[Plate], required_mask: BoolArray
) -> list[StrongComponent]:
    """Return the deterministic `plates`, sorted and restricted to the required nodes.

    `required_mask` is indexed by address, and is modified as in `find_ancestors`.
    """
    return sort_topologically(
        [
            plate.select_nodes(nodes)
            for plate, nodes in find_ancestors(sort_topologically(plates), required_mask)
        ]
    )
