"""Making a network's graph run in 8-bit arithmetic, which is three to four times as fast.

The joint network bounds its inputs and activations, so their ranges need no sample of data.
"""

from typing import Any

import numpy as np

from sar_edges.machine import lacks_vnni
from sar_edges.models.spec import ACTIVATION_RANGE, INPUT_RANGE

INPUT_STEP = INPUT_RANGE / 127


def quantise(graph: Any, openvino: Any) -> None:
    """Mark in an `openvino.Model` what may be rounded. Compiling then chooses 8-bit kernels.

    Ratios are then given as int8, in steps of INPUT_STEP: they are most of a tile's memory.
    """
    from openvino.passes import ConstantFolding, Manager

    passes = Manager()
    passes.register_pass(ConstantFolding())
    passes.run_passes(graph)

    headroom = 2 if lacks_vnni() else 1  # weights of 7 bits cannot overflow its sums

    def rounded(values: Any, least: Any, most: Any, levels: int = 256) -> Any:
        limits = [openvino.op.Constant(np.asarray(each, np.float32)) for each in (least, most)]
        return openvino.opset13.fake_quantize(values, *limits, *limits, levels).output(0)

    for node in graph.get_ordered_ops():
        if node.get_type_name() == "Minimum":  # with the Maximum before it, a bounded rectifier
            activations = rounded(_variable(_variable(node).get_node()), 0, ACTIVATION_RANGE)
            for user in node.output(0).get_target_inputs():
                user.replace_source_output(activations)
        elif node.get_type_name() == "Convolution" and node.get_input_shape(1)[1] > 1:
            inputs, kernel = node.input_values()
            if inputs.get_node().get_type_name() == "Parameter":
                inputs.get_node().set_element_type(openvino.Type.i8)
                inputs.get_node().validate_and_infer_types()
                steps = openvino.opset13.convert(inputs, np.float32)
                ratios = openvino.opset13.multiply(steps, np.float32(INPUT_STEP))
                node.input(0).replace_source_output(rounded(ratios, -128 * INPUT_STEP, INPUT_RANGE))
            most = np.abs(kernel.get_node().data).max((1, 2, 3), keepdims=True).clip(1e-6)
            most *= headroom
            node.input(1).replace_source_output(rounded(kernel, -most, most, 255))
    graph.validate_nodes_and_infer_types()


def _variable(node: Any) -> Any:
    """The one input of a node that is not a constant."""
    [values] = (
        each for each in node.input_values() if each.get_node().get_type_name() != "Constant"
    )
    return values
