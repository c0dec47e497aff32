"""Seeds for the targets of ONNX, HDF5 and quantized weights."""

import json
import struct
import zlib

import numpy as np
from seeds import in_memory, optional


def quantized(settings, *parts, key="quantization_config"):
    return "\n".join([json.dumps({key: settings}), *parts]).encode()


def seeds_dequantize():
    blocks = {"quant_method": "fp8", "weight_block_size": [4, 4]}
    yield quantized(blocks, "a.weight float8_e4m3fn 2 6 9", "a.weight_scale_inv float32 2 2 3")
    yield quantized(blocks, "a.weight int8 2 32", "a.scale float8_e8m0fnu 2 2")
    groups = {
        "config_groups": {"0": {"weights": {"num_bits": 3, "group_size": 16, "symmetric": False}}}
    }
    yield quantized(
        {"quant_method": "compressed-tensors", **groups},
        *("weight_packed int32 12 3", "weight_scale bfloat16 12 2", "weight_shape int32 2= ..."),
        *("weight_zero_point int32 2 2", "weight_g_idx int32 32=\1..."),
    )
    yield quantized({}, "weight int8 3 4", "weight_scale float16 3 1", "weight_zero_point int8 3")
    yield quantized({}, "weight_packed uint8 2 24", "weight_scale uint8 2 1")
    for codes, scale in [("_packed", "global_scale"), ("", "scale_2")]:
        parts = f"weight{codes} uint8 2 16", "weight_scale float8_e4m3fn 2 2"
        yield quantized({}, *parts, f"weight_{scale} float32", "input_scale float32 1")
    fp8 = "a.weight float8_e4m3fn 2 4", "a.weight_scale float32"
    yield quantized({}, *fp8, "a.comfy_quant uint8 2={}")
    yield quantized({"quant_method": "modelopt"}, *fp8, "a.pre_quant_scale float16 4")
    turned = {"transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}}
    yield quantized({"quant_method": "compressed-tensors", **groups, **turned}, *fp8)
    gptq = "qweight int32 3 32", "qzeros int32 2 3", "scales float16 2 32", "g_idx int32 32=\1..."
    yield quantized(
        {"quant_method": "gptq", "bits": 3, "group_size": 16, "format": "gptq_v2"}, *gptq
    )
    awq = "qweight int32 6 2", "qzeros int32 2 2", "scales float16 2 16"
    yield quantized({"quant_method": "awq", "version": "gemm"}, *awq)
    yield quantized({}, "a.weight int8 3 4", "a.SCB float32 3", "a.weight_format uint8=.")
    state = {"shape": [3, 5], "blocksize": 4}
    for nested in [{}, {"nested_blocksize": 2, "nested_offset": 0.5}]:
        text = json.dumps(state | nested)
        yield quantized(
            {"quant_method": "bitsandbytes"},
            f"w.quant_state.bitsandbytes__nf4 uint8 {len(text)}={text}",
            *(
                "w uint8 8 1",
                "w.quant_map float32 16",
                f"w.absmax {'uint8' if nested else 'float32'} 4",
            ),
            *("w.nested_absmax float32 2", "w.nested_quant_map float32 256"),
        )
    for mark in "_.":
        yield quantized(
            {"quant_method": "mxfp4"}, f"e{mark}blocks uint8 2 3 2 16", f"e{mark}scales uint8 2 3 2"
        )
    mlx = {"bits": 4, "group_size": 16, "a": {"bits": 3, "group_size": 32}}
    parts = "a.weight uint32 2 3", "a.scales float16 2 1", "a.biases float16 2 1"
    yield quantized(mlx, *parts, "b.weight uint32 2 2", "b.scales uint8 2 1", key="quantization")


def seeds_onnx():
    yield b"\x08\x07\x3a\x0f\x2a\x0d\x08\x01\x10\x01\x42\x01w\x4a\x04\0\0\x80\x3f"
    onnx = optional("onnx")
    if not onnx:
        return
    helper, from_array = onnx.helper, onnx.numpy_helper.from_array

    def graph(nodes=(), initializers=(), **more):
        return helper.make_graph(nodes, "g", [], [], initializers, **more)

    for kind in list(onnx.TensorProto.DataType.values())[1:]:
        values = np.array(["a", "bc", ""] if kind == 8 else [0, 1, 1])
        values = values if kind == 8 else values.astype(helper.tensor_dtype_to_np_dtype(kind))
        both = [from_array(values, "r"), helper.make_tensor("f", kind, [3], values)]
        yield helper.make_model(graph([], both)).SerializeToString()
    outside = onnx.TensorProto(name="x", data_type=1, dims=[2], data_location=1)
    for key, value in {"location": "shard.safetensors", "offset": "4", "length": "8"}.items():
        outside.external_data.add(key=key, value=value)
    sparse = helper.make_sparse_tensor(
        from_array(np.ones(2), "s"), from_array(np.eye(2, dtype="i8")[::-1]), [2, 3]
    )
    values = {
        "value_float": 1.0,
        "value_ints": [1, -2],
        "value_strings": ["a"],
        "sparse_value": sparse,
    }
    nodes = [
        helper.make_node("Constant", [], [key], **{key: value}) for key, value in values.items()
    ]
    loop = helper.make_node("Loop", [], [], body=graph(nodes), more=[graph(nodes[:1])], t=[outside])
    function = helper.make_function("d", "F", [], [], nodes[:2], [])
    model = helper.make_model(
        graph([loop], [outside], sparse_initializer=[sparse]), functions=[function]
    )
    model.training_info.add().algorithm.CopyFrom(graph(nodes[:1]))
    helper.set_model_props(model, {"k": "v"})
    yield model.SerializeToString()


def write_hdf5(stream, version):
    with optional("h5py").File(stream, "w", libver=version) as file:
        file["g/x"], file["link"] = np.zeros(2, "i2,(2,)f4,c8,?"), optional("h5py").SoftLink("/g/x")
        for name in ("gzip", "lzf"):
            options = {"compression": name, "shuffle": True, "fletcher32": True, "fillvalue": 3}
            file.create_dataset(name, (20, 30), "i4", chunks=(8, 16), **options)[3:12] = 1


def seeds_hdf5():
    yield b"\x89HDF\r\n\x1a\n" + bytes(100)
    for version in ("earliest", "v110") if optional("h5py") else ():
        yield in_memory(lambda stream, version=version: write_hdf5(stream, version))


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def string(data):
    return numbers(len(data)) + data + bytes(8 - len(data) % 8)


def seeds_hdf5_listing():
    """See src/stores/hdf5/listing.h. The name in a first record holds the chunk."""

    def dataset(kind, rest):
        return (
            numbers(kind) + string(b"x") + string(b"'<u2'") + numbers(2, 3, 5) + rest + numbers(0)
        )

    yield dataset(4, numbers(8))
    yield dataset(5, string(bytes(30)))
    yield numbers(3) + string(b"g") + string(b"why") + numbers(1, 5) + string(b"failed")
    chunks = {1: zlib.compress(bytes(16)), 2: bytes(16), 3: bytes(20), 32000: b"\0a\xe0\x06\0"}
    for number, chunk in chunks.items():
        chunking = numbers(2, 4) + string(b"\1\2") + numbers(1, number, 2)
        chunking += numbers(0, 16, len(chunk), 0, 3, 16, len(chunk), 0)
        yield numbers(2) + string(chunk) + string(b"why") + dataset(6, string(chunking))
