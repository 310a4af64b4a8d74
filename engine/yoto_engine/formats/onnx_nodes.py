"""Walking an ONNX graph, whose nodes may hold graphs of their own."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto


def subgraphs(node: "NodeProto") -> "Iterator[GraphProto]":
    """The branches or the body of a node."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def all_nodes(graph: "GraphProto") -> "Iterator[NodeProto]":
    """The nodes of a graph and of every graph inside it."""
    for node in graph.node:
        yield node
        for inner in subgraphs(node):
            yield from all_nodes(inner)


def reads(node: "NodeProto") -> list[str]:
    """The names of the values that a node reads, also from inside its subgraphs."""
    inner = [name for graph in subgraphs(node) for each in all_nodes(graph) for name in each.input]
    return [name for name in (*node.input, *inner) if name]
