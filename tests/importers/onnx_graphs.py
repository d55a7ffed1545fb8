"""Small ONNX models, written in ONNX's own text form."""

from oracles import need

onnx = need("onnx")


def model_of(graph, opset=21, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]> model {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def by_onnx_runtime(model, inputs):
    runtime = need("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return runtime.InferenceSession(model if isinstance(model, str) else model.SerializeToString(), options).run(
        None, inputs
    )
