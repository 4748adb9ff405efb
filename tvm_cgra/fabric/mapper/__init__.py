"""Places and routes dataflow graphs on the fabric, and encodes their bitstreams."""

from tvm_cgra.fabric.mapper.assemble import Patch
from tvm_cgra.fabric.mapper.configuration import Configuration, map_graph
from tvm_cgra.fabric.mapper.search import MappingError

__all__ = ["Configuration", "MappingError", "Patch", "map_graph"]
