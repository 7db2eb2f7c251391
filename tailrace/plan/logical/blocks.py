"""Query blocks. The nodes of one SELECT stand in this order, from its result down, and all but two may be missing:

TopN, Distinct, Project, Filter (WITH TIES), Over, Filter (HAVING), Aggregate, Filter (WHERE), Apply, its FROM
"""

from dataclasses import dataclass
from typing import Self

from tailrace.plan.logical.joins import Apply, Join
from tailrace.plan.logical.node import Node
from tailrace.plan.logical.operators import Aggregate, Filter, Over, Project


@dataclass(frozen=True)
class Block:
    project: Project
    over: Over | None
    aggregate: Aggregate | None
    where: Filter | None
    items: tuple[Node, ...]
    """Those of its FROM clause, as written."""
    padded: frozenset[Node]
    """The items that an outer join may replace by NULLs."""
    joins: tuple[Join, ...]

    @classmethod
    def under(cls, project: Project) -> Self:
        clauses: list[Node] = [project]
        node = project.input
        while isinstance(node, Filter | Over | Aggregate):
            clauses.append(node)
            node = node.input
        items, padded, joins = list[Node](), set[Node](), list[Join]()

        def visit(item: Node, is_padded: bool) -> None:
            if isinstance(item, Join):
                visit(item.left, is_padded or item.kind.pads_left)
                joins.append(item)
                visit(item.right, is_padded or item.kind.pads_right)
                return
            items.append(item)
            if is_padded:
                padded.add(item)

        visit(node.input if isinstance(node, Apply) else node, is_padded=False)
        over = next((each for each in clauses if isinstance(each, Over)), None)
        aggregate = next((each for each in clauses if isinstance(each, Aggregate)), None)
        where = clauses[-1] if isinstance(clauses[-1], Filter) else None
        return cls(project, over, aggregate, where, tuple(items), frozenset(padded), tuple(joins))

    def requires(self, item: Node) -> bool:
        """Is it an item of FROM that has a row in every joined row?"""
        return item in self.items and item not in self.padded
