"""YOLOv3-tiny in Darknet's formats and in ONNX, described apart from the product's model."""

import struct

import numpy as np

ANCHORS = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319"
# A convolution is (inputs, outputs, size).
SECTIONS = [
    *[(3, 16, 3), "[maxpool] size=2 stride=2", (16, 32, 3), "[maxpool] size=2 stride=2"],
    *[(32, 64, 3), "[maxpool] size=2 stride=2", (64, 128, 3), "[maxpool] size=2 stride=2"],
    *[(128, 256, 3), "[maxpool] size=2 stride=2", (256, 512, 3), "[maxpool] size=2 stride=1"],
    *[(512, 1024, 3), (1024, 256, 1), (256, 512, 3), (512, 255, 1), "[yolo] mask=3,4,5"],
    *["[route] layers=-4", (256, 128, 1), "[upsample] stride=2", "[route] layers=-1,8"],
    *[(384, 256, 3), (256, 255, 1), "[yolo] mask=0,1,2"],
]


def _text(section):
    if isinstance(section, str):
        return section + f" classes=80 num=6 anchors={ANCHORS.replace(' ', '')}" * ("yolo" in section)
    _, outputs, size = section
    ending = "activation=linear" if outputs == 255 else "activation=leaky batch_normalize=1"
    return f"[convolutional] filters={outputs} size={size} stride=1 pad=1 {ending}"


CONFIG = " ".join(["[net] width=416 height=416 channels=3", *map(_text, SECTIONS), ""]).replace(" ", "\n")


def write_random_weights(path):
    random, parts = np.random.default_rng(0), []
    for inputs, outputs, size in (section for section in SECTIONS if isinstance(section, tuple)):
        parts.append(random.normal(*(-2, 1.5) if outputs == 255 else (0, 0.1), outputs))
        if outputs == 255:
            parts[-1][4::85] = -3, -3, 0.5  # one anchor in three is likely to hold an object
        else:  # scales, means and variances
            parts += [random.uniform(0.7, 1.3, outputs), random.normal(0, 0.1, outputs), random.uniform(1, 2, outputs)]
        parts.append(random.normal(0, (2 / inputs) ** 0.5 / size, outputs * inputs * size * size))
    path.write_bytes(struct.pack("<3iq", 0, 2, 0, 0) + np.concatenate(parts).astype("<f4").tobytes())
    return path


def write_onnx(weights, path):
    import onnx
    from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

    floats, nodes, constants, layers, heads = np.fromfile(weights, "<f4", offset=20), [], [], ["image"], []

    def constant(values):
        constants.append(onnx.numpy_helper.from_array(values, f"constant{len(constants)}"))
        return constants[-1].name

    def take(*shape):
        nonlocal floats
        values, floats = np.split(floats, [np.prod(shape)])
        return constant(values.reshape(shape))

    def node(op, *inputs, **attributes):
        nodes.append(make_node(op, inputs, [f"node{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    for section in SECTIONS:
        x = layers[-1]
        if isinstance(section, tuple):
            inputs, outputs, size = section
            bias, *norm = (take(outputs) for _ in range(1 if outputs == 255 else 4))
            x = node("Conv", x, take(outputs, inputs, size, size), *[bias] * (not norm), pads=[size // 2] * 4)
            if norm:
                x = node("BatchNormalization", x, norm[0], bias, *norm[1:], epsilon=1e-6)
                x = node("LeakyRelu", x, alpha=0.1)
        elif "maxpool" in section:
            stride = int(section[-1])
            x = node("MaxPool", x, kernel_shape=[2, 2], strides=[stride] * 2, pads=[0, 0, 2 - stride, 2 - stride])
        elif "upsample" in section:
            x = node("Resize", x, "", constant(np.float32([1, 1, 2, 2])))
        elif "route" in section:
            sources = [layers[1:][int(i)] for i in section.partition("=")[2].split(",")]
            x = node("Concat", *sources, axis=1) if len(sources) > 1 else sources[0]
        else:
            heads.append(make_tensor_value_info(x, onnx.TensorProto.FLOAT, None))
        layers.append(x)
    image = make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, 416, 416])
    graph = make_graph(nodes, "yolov3-tiny", [image], heads, constants)
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=9), path)
    return path
