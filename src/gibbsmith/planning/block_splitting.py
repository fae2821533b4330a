"""Partitions of a block, in search of subsets whose full conditional has a closed form."""

import numpy as np

from gibbsmith import thresholds
from gibbsmith.algebra.array_types import BoolArray, IntArray
from gibbsmith.algebra.expression import ONE, Expr
from gibbsmith.algebra.row_indexing import group_rows
from gibbsmith.conditionals.element_block import ElementBlock
from gibbsmith.conditionals.families import FullConditional
from gibbsmith.graph.read_sets import ReadSet
from gibbsmith.updates.proposal import BlockAnalysis


def split_block(analysis: BlockAnalysis) -> list[ElementBlock]:
    """Return a partition of `analysis.block` into a few subblocks, or [] if none is promising.

    Independent continuous elements are grouped by their sufficient statistics, and dependent ones
    by colour. Elements with computed descendants are separated completely.
    """
    block = analysis.block
    labels: IntArray
    if analysis.conditional is None:
        has_descendants = bool(analysis.subgraph.descendants)
        labels = (
            np.arange(block.size) if has_descendants else analysis.chromatic_density.unit_colours
        )
    elif block.is_integer:
        return []
    else:
        masks = find_statistic_masks(block, analysis.conditional)
        labels = group_rows([mask.astype(np.int8) for mask in masks], block.size)[1]
    if not 0 < labels.max() < thresholds.MAX_SUBBLOCKS:
        return []
    return [block.select_elements(labels == label) for label in range(labels.max() + 1)]


def find_statistic_masks(block: ElementBlock, conditional: FullConditional) -> list[BoolArray]:
    """Return, for each statistic of `conditional`, which elements of `block` have it.

    All uncollected terms count as one more statistic. Each mask has shape (block.size,).
    """
    masks_by_statistic: dict[Expr | None, BoolArray] = {}
    for terms in conditional.collected_terms:
        read_addresses = ReadSet.from_load(terms.element_terms.element_load).list_addresses()
        is_read = np.isin(block.addresses, read_addresses)
        statistics: list[Expr | None] = [x for x in terms.coefficients if x is not ONE]
        if terms.uncollected or terms.conditions:
            statistics.append(None)
        for statistic in statistics:
            masks_by_statistic[statistic] = masks_by_statistic.get(statistic, False) | is_read
    return list(masks_by_statistic.values())
