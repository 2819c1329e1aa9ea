"""A small builder for ONNX graphs whose weights stay in a bundle on disk."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from handrail.models.store import DATA_FILE, Bundle

MICROSOFT = "com.microsoft"


def element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Nodes:
    def __init__(self, weights: Bundle) -> None:
        self._weights = weights
        self._nodes: list[NodeProto] = []
        self._initializers: dict[object, TensorProto] = {}
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int | str]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type(dtype), shape))
        return name

    def output(self, name: str, dtype: DTypeLike) -> str:
        self._outputs.append(helper.make_tensor_value_info(name, element_type(dtype), None))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        array = np.asarray(value, dtype)
        identity = (array.dtype, array.shape, array.tobytes())
        if identity not in self._initializers:
            self._initializers[identity] = numpy_helper.from_array(array, f"c{len(self._initializers)}")
        return self._initializers[identity].name

    def has_weight(self, name: str) -> bool:
        return name in self._weights.entries

    def shape(self, weight: str) -> Sequence[int]:
        return self._weights.entries[weight].shape

    def weight(self, name: str) -> str:
        entry = self._weights.entries[name]
        tensor = TensorProto(name=name, dims=entry.shape, data_type=element_type(entry.dtype))
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in (("location", DATA_FILE), ("offset", entry.offset), ("length", entry.bytes)):
            tensor.external_data.add(key=key, value=str(value))
        self._initializers[name] = tensor
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.multi(kind, inputs, [self.fresh(kind)], **attributes)[0]

    def multi(self, kind: str, inputs: Sequence[str], outputs: list[str], **attributes: Any) -> list[str]:
        self._nodes.append(helper.make_node(kind, inputs, outputs, name=self.fresh(kind), **attributes))
        return outputs

    def fresh(self, hint: str) -> str:
        return f"{hint}_{len(self._nodes)}"

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.constant(shape, np.int64))

    def serialise(self) -> bytes:
        tensors = list(self._initializers.values())
        graph = helper.make_graph(self._nodes, "handrail", self._inputs, self._outputs, tensors)
        opsets = [helper.make_opsetid("", 23), helper.make_opsetid(MICROSOFT, 1)]
        serialised: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=11).SerializeToString()
        return serialised
