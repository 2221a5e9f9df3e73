"""Building an ONNX graph, and the rules for reading text (`schema.ids`, `schema.lists`) as its operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from installcast.schema.ids import NULL_MARKS, UUID_PATTERN, WHOLE_NUMBER_PATTERN

Tensor = str  # its name in the graph

_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 4}, 9  # the first with regular expressions
_NUMBER = r"[+-]?(\d{1,90}([.]\d{0,90})?|[.]\d{1,90})([eE][+-]?[01]?\d?\d)?"  # a runtime fails on one that overflows
_NO_TEXT = " "  # a key that no trimmed text equals, since a table cannot be empty


class Graph:
    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self.inputs: dict[str, int] = {}  # their dimensions

    def input(self, name: str, dimensions: int) -> Tensor:
        self.inputs[name] = dimensions
        return name

    def constant(self, values: Any) -> Tensor:
        self._constants.append(_tensor(values, f"/constant_{len(self._constants)}"))
        return str(self._constants[-1].name)

    def text(self, value: str) -> Tensor:
        return self.constant([value])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input that is not a tensor's name becomes a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        output = f"/{kind}_{len(self._nodes)}"
        outputs = [output, f"{output}_lengths"] if kind == "StringSplit" else [output]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return output

    def look_up(self, given: Tensor, keys: Any, values: Any, default: int) -> Tensor:
        """The number that each element has among `keys`, which are a list of texts or an array of numbers."""
        keys = np.append(keys, -1) if isinstance(keys, np.ndarray) else [*keys, _NO_TEXT]
        tensors = {"keys": keys, "values": np.append(values, default).astype(np.int64), "default": [default]}
        attributes = {f"{name}_tensor": _tensor(each) for name, each in tensors.items()}
        return self.op("LabelEncoder", given, domain="ai.onnx.ml", **attributes)

    def is_in(self, texts: Tensor, values: Sequence[str]) -> Tensor:
        return self.op("Equal", self.look_up(texts, values, np.ones(len(values)), 0), 1)

    def trimmed(self, texts: Tensor) -> Tensor:
        return self._piece(self.op("StringSplit", texts, maxsplit=0), 0)

    def canonical(self, texts: Tensor) -> Tensor:
        """As `canonical_id`, with '' for no id."""
        is_uuid = self.op("RegexFullMatch", texts, pattern=UUID_PATTERN)
        # Only UUIDs are lowered, since other text would need a locale.
        uuids = self.op("Reshape", self.op("Where", is_uuid, texts, self.text("-")), [-1])
        lowered = self.op("StringNormalizer", uuids, case_change_action="LOWER", is_case_sensitive=1, locale="C")
        ids = self.op("Where", is_uuid, self.op("Reshape", lowered, self.op("Shape", texts)), texts)
        whole = self._piece(self.op("StringSplit", texts, delimiter=".", maxsplit=1), 0)
        ids = self.op("Where", self.op("RegexFullMatch", texts, pattern=WHOLE_NUMBER_PATTERN), whole, ids)
        return self.op("Where", self.is_in(texts, NULL_MARKS), self.text(""), ids)

    def numbers(self, texts: Tensor, decimal: str) -> Tensor:
        """NaN for what is no number."""
        if decimal == ",":
            pieces = self.op("StringSplit", texts, delimiter=",", maxsplit=1)
            whole, fraction = (self._piece(pieces, position) for position in (0, 1))
            pointed = self.op("StringConcat", self.op("StringConcat", whole, self.text(".")), fraction)
            texts = self.op("Where", self.op("Equal", fraction, self.text("")), texts, pointed)
        texts = self.op("Where", self.op("RegexFullMatch", texts, pattern=_NUMBER), texts, self.text("NaN"))
        return self.op("Cast", texts, to=TensorProto.DOUBLE)

    def list_values(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """From rows x items, their ids and multipliers. Repeats and empty items have none, unless all are empty."""
        ids = self.canonical(self.trimmed(self._padded(items)))
        same = self.op("Equal", self.op("Unsqueeze", ids, [2]), self.op("Unsqueeze", ids, [1]))
        earlier = self.op("Trilu", self.as_numbers(same), -1, upper=0)
        is_first = self.op("Less", self.op("ReduceSum", earlier, [2], keepdims=0), 0.5)
        is_filled = self.op("Not", self.op("Equal", ids, self.text("")))
        count = self.op("ReduceSum", self.as_numbers(self.op("And", is_first, is_filled)), [1])
        counts = self.op("And", is_first, self.op("Or", is_filled, self.op("Less", count, 0.5)))
        return ids, self.op("Div", self.as_numbers(counts), self.op("Sqrt", self.op("Max", count, 1.0)))

    def as_numbers(self, truths: Tensor) -> Tensor:
        return self.op("Cast", truths, to=TensorProto.DOUBLE)

    def model(self, outputs: dict[str, Tensor]) -> ModelProto:
        nodes = [*self._nodes, *(helper.make_node("Identity", [own], [name]) for name, own in outputs.items())]
        given = [
            helper.make_tensor_value_info(name, TensorProto.STRING, ["rows", f"{name} values"][:dimensions])
            for name, dimensions in self.inputs.items()
        ]
        scores = [helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["rows"]) for name in outputs]
        return helper.make_model(
            helper.make_graph(nodes, "installcast", given, scores, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="installcast",
        )

    def _padded(self, items: Tensor) -> Tensor:
        """With one more item, an empty one, so that there is always a first."""
        shape = self.op("Concat", self.op("Shape", items, end=-1), [1], axis=0)
        return self.op("Concat", items, self.op("Expand", self.text(""), shape), axis=-1)

    def _piece(self, pieces: Tensor, position: int) -> Tensor:
        for _ in range(position + 1):
            pieces = self._padded(pieces)
        return self.op("Gather", pieces, position, axis=-1)


def _tensor(values: Any, name: str = "") -> Any:
    is_text = isinstance(values, list) and isinstance(values[0], str)
    return numpy_helper.from_array(np.array(values, object if is_text else None), name)
