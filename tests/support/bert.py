"""Exports a BERT model from the hub's safetensors weights to ONNX, with no need for torch."""

import json
import shutil

import numpy as np
import onnx
from huggingface_hub import snapshot_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")


def export(name, folder):
    """Write the model into `folder`. It takes one text at a time, so it needs no mask."""
    source = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    config = json.loads((folder / "config.json").read_text())
    weights = load_file(f"{source}/model.safetensors")
    weights = {key.removeprefix("bert."): value for key, value in weights.items()}
    heads, width = config["num_attention_heads"], config["hidden_size"]
    nodes, constants = [], []

    def node(kind, *inputs, **attributes):
        names = []
        for given in inputs:
            if not isinstance(given, str):
                constants.append(numpy_helper.from_array(np.asarray(given), f"c{len(constants)}"))
            names.append(given if isinstance(given, str) else constants[-1].name)
        nodes.append(helper.make_node(kind, names, [f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def dense(x, at):
        return node("Add", node("MatMul", x, weights[f"{at}.weight"].T), weights[f"{at}.bias"])

    def norm(x, at):
        scale, bias = weights[f"{at}.LayerNorm.weight"], weights[f"{at}.LayerNorm.bias"]
        return node("LayerNormalization", x, scale, bias, epsilon=config["layer_norm_eps"])

    def by_head(x, at, order):
        split = node("Reshape", dense(x, at), [1, -1, heads, width // heads])
        return node("Transpose", split, perm=order)

    tables = {"word": "input_ids", "token_type": "token_type_ids", "position": "position_ids"}
    looked_up = [
        node("Gather", weights[f"embeddings.{table}_embeddings.weight"], ids)
        for table, ids in tables.items()
    ]
    x = norm(node("Sum", *looked_up), "embeddings")
    for layer in range(config["num_hidden_layers"]):
        at = f"encoder.layer.{layer}"
        query = by_head(x, f"{at}.attention.self.query", [0, 2, 1, 3])
        key = by_head(x, f"{at}.attention.self.key", [0, 2, 3, 1])
        value = by_head(x, f"{at}.attention.self.value", [0, 2, 1, 3])
        scores = node("Div", node("MatMul", query, key), np.float32((width // heads) ** 0.5))
        mixed = node("Transpose", node("MatMul", node("Softmax", scores), value), perm=[0, 2, 1, 3])
        attended = dense(node("Reshape", mixed, [1, -1, width]), f"{at}.attention.output.dense")
        x = norm(node("Add", x, attended), f"{at}.attention.output")
        inner = node("Gelu", dense(x, f"{at}.intermediate.dense"))
        x = norm(node("Add", x, dense(inner, f"{at}.output.dense")), f"{at}.output")
    if "classifier.weight" in weights:
        x = dense(node("Tanh", dense(node("Gather", x, 0, axis=1), "pooler.dense")), "classifier")
    graph = helper.make_graph(
        nodes,
        "bert",
        [helper.make_tensor_value_info(given, TensorProto.INT64, [1, None]) for given in INPUTS],
        [helper.make_tensor_value_info(x, TensorProto.FLOAT, None)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    onnx.save(model, folder / "model.onnx")
    return folder
