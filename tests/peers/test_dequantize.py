"""Quantized safetensors, against the library that writes each family."""

import importlib
import importlib.util
import json
import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch", minversion="2.8")
save_file = pytest.importorskip("safetensors.torch").save_file


@pytest.fixture
def shown(tmp_path):
    """shown(parts, config) saves a model, and gives what shows of it under dequantize."""
    import npyfs

    def show(parts, config=None, file="config.json"):
        if config is not None:
            (tmp_path / file).write_text(json.dumps(config))
        parts = {name: part.detach().contiguous() for name, part in parts.items()}
        save_file(parts, tmp_path / "model.safetensors")
        with pytest.warns(RuntimeWarning, match="dequantize") as heard:
            assert set(npyfs.open(tmp_path)) == set(parts)
        assert len(heard) == 1
        return dict(npyfs.open(tmp_path, dequantize=True))

    return show


def assert_shows(found, expected, rtol=0):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        values = np.asarray(values)
        assert (found[name].dtype, found[name].shape) == (np.float32, values.shape), name
        assert values.dtype == np.float32 and values.any()
        np.testing.assert_allclose(found[name], values, rtol=rtol, atol=0, err_msg=name)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def random_bytes(*shape, low=0, high=256):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(low, high, shape, generator=generator).to(torch.uint8)


def in_layer(parts):
    return {f"layer.{name}": part for name, part in parts.items()}


def configured(method, **settings):
    return {"quantization_config": {"quant_method": method, **settings}}


def fp8_oracle(codes, scales):
    module = pytest.importorskip("transformers.integrations.finegrained_fp8")
    return module.Fp8Dequantize(None)._dequantize_one(codes, scales, torch.float32)


@pytest.mark.parametrize("scale_type", ["float32", "bfloat16", "uint8", "float8_e8m0fnu"])
@pytest.mark.parametrize("shape", [(256, 384), (200, 130), (3, 256, 128)])
def test_fp8_blocks(shown, shape, scale_type):
    """transformers takes only whole blocks, so it gets the weight with its edges filled up."""
    *stack, rows, columns = shape
    grid = (*stack, -(-rows // 128), -(-columns // 128))
    whole = random(*stack, grid[-2] * 128, grid[-1] * 128).to(torch.float8_e4m3fn)
    scales = random_bytes(*grid, low=120, high=130) if "8" in scale_type else random(*grid)
    scales = scales.view(torch.float8_e8m0fnu) if "e8m0" in scale_type else scales
    scales = scales.to(getattr(torch, scale_type))
    parts = {"weight": whole[..., :rows, :columns], "weight_scale_inv": scales}
    found = shown(in_layer(parts), configured("fp8", weight_block_size=[128, 128]))
    assert_shows(found, {"layer.weight": fp8_oracle(whole, scales)[..., :rows, :columns]})


def test_tiny_weights_in_a_program_that_flushes_subnormals(shown):
    codes, scale = random(4, 4).to(torch.float8_e4m3fn), torch.tensor([[2.0**-130]])
    parts, expected = {"weight": codes, "weight_scale_inv": scale}, codes.float() * scale
    torch.set_flush_denormal(True)
    try:
        found = shown(in_layer(parts), configured("fp8", weight_block_size=[4, 4]))
    finally:
        torch.set_flush_denormal(False)
    assert_shows(found, {"layer.weight": expected})


def test_fp8_with_float4_experts(shown):
    pairs, dense = random_bytes(6, 48).view(torch.int8), random(128, 128).to(torch.float8_e4m3fn)
    exponents = random_bytes(6, 3, low=120, high=130).view(torch.float8_e8m0fnu)
    parts = {
        "w1.weight": pairs,
        "w1.scale": exponents,
        "experts.up": dense,
        "experts.up_scale_inv": torch.tensor([[0.25]]),
    }
    expected = {"w1.weight": fp8_oracle(pairs, exponents), "experts.up": dense.float() / 4}
    assert_shows(shown(parts, configured("fp8", weight_block_size=[128, 128])), expected)


@pytest.mark.parametrize("name", ["gate_up_proj", "down_proj"])
@pytest.mark.parametrize("shape", [(2, 4, 4), (2, 8, 4), (2, 5, 3)])
def test_fbgemm_experts(shown, monkeypatch, name, shape):
    """transformers arranges the parts. Its kernel needs a GPU, so the test has its own."""
    module = pytest.importorskip("transformers.integrations.fbgemm_fp8")

    def quantize(rows):
        scales = rows.abs().amax(1) / 448
        return (rows / scales[:, None]).to(torch.float8_e4m3fn), scales

    monkeypatch.setattr(module, "quantize_fp8_per_row", quantize, raising=False)
    experts = object.__new__(module.FbgemmFp8Llama4TextExperts)
    monkeypatch.setattr(module, "get_module_from_name", lambda *_: (experts, name))
    weight = random(*shape)
    parts = module.FbgemmFp8Quantize(None).convert({name: [weight]})
    assert_shows(shown(parts, configured("fbgemm_fp8")), {name: weight}, rtol=1 / 16)


GROUPS = {"strategy": "group", "group_size": 32}
COMPRESSED = [
    ("float-quantized", {"num_bits": 8, "type": "float", "strategy": "tensor"}),
    ("float-quantized", {"num_bits": 8, "type": "float", "strategy": "channel"}),
    (
        "float-quantized",
        {"num_bits": 8, "type": "float", "strategy": "block", "block_structure": [32, 64]},
    ),
    ("int-quantized", {"num_bits": 8, "strategy": "channel", "symmetric": False}),
    ("naive-quantized", {"num_bits": 8, **GROUPS}),
    ("pack-quantized", {"num_bits": 4, "strategy": "tensor", "symmetric": False}),
    ("pack-quantized", {"num_bits": 4, "strategy": "channel", "symmetric": False}),
    *[
        ("pack-quantized", {"num_bits": bits, "symmetric": symmetric, **GROUPS})
        for bits in (2, 3, 4, 5, 8)
        for symmetric in (True, False)
    ],
]


@pytest.mark.parametrize(("kind", "weights"), COMPRESSED, ids=str)
def test_compressed_tensors(shown, kind, weights):
    library = pytest.importorskip("compressed_tensors", minversion="0.21")
    arguments = library.quantization.QuantizationArgs(**weights)
    scheme = library.quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    compressor = library.compressors.BaseCompressor.get_value_from_registry(kind)
    rows, columns = 50, 96 if weights["strategy"] == "group" else 100
    grid = {"tensor": (1,), "channel": (rows, 1), "group": (rows, 3), "block": (2, 2)}
    grid = grid[weights["strategy"]]
    state = {"weight": random(rows, columns), "weight_scale": random(*grid).abs() / 8 + 0.1}
    if not arguments.symmetric:
        state["weight_zero_point"] = random_bytes(*grid, high=4).to(torch.int8) - 2
    parts = compressor.compress(state, scheme)
    expected = compressor.decompress(parts, scheme)["weight"]
    groups = {"group_0": scheme.model_dump(mode="json")}
    config = configured("compressed-tensors", format=kind, config_groups=groups)
    found = shown(in_layer({**parts, "input_scale": torch.ones(1)}), config)
    assert_shows(found, {"layer.weight": expected})


@pytest.mark.parametrize("preset", ["NVFP4A16", "MXFP4A16", "MXFP6A16", "MXFP8A16"])
def test_compressed_tensors_with_small_floats(shown, preset):
    """The library computes these in bfloat16, which is exact for a global scale of 8."""
    library = pytest.importorskip("compressed_tensors", minversion="0.21")
    scheme = library.quantization.preset_name_to_scheme(preset, ["Linear"])
    kind = preset[:5].lower() + ("-quantized" if "FP8" in preset else "-pack-quantized")
    compressor = library.compressors.BaseCompressor.get_value_from_registry(kind)
    scales = 2.0 ** -random_bytes(10, 96 // scheme.weights.group_size, high=3).float()
    state = {"weight": random(10, 96), "weight_scale": scales}
    if kind.startswith("nv"):
        state.update(weight_scale=scales * 12, weight_global_scale=torch.tensor([8.0]))
    parts = compressor.compress(state, scheme)
    expected = compressor.decompress(parts, scheme)["weight"].float()
    found = shown(in_layer(parts), configured("compressed-tensors", format=kind))
    assert_shows(found, {"layer.weight": expected})

    if kind.startswith("nv"):
        # ModelOpt has the same codes under other names, and multiplies where this divides.
        parts = {
            "weight": parts["weight_packed"],
            "weight_scale": parts["weight_scale"],
            "weight_scale_2": torch.tensor(1 / 8),
            "input_scale": torch.tensor(3.0),
        }
        config = {"quantization": {"quant_algo": "NVFP4", "group_size": 16}}
        found = shown(in_layer(parts), config, "hf_quant_config.json")
        assert_shows(found, {"layer.weight": expected})


@pytest.mark.parametrize("undone_at", ["input", "weight_output"])
def test_rotated_weights_are_refused_if_they_need_rotated_activations(shown, undone_at):
    library = pytest.importorskip("compressed_tensors.transform")
    steps = [
        library.TransformArgs(targets="Linear", location=at) for at in ("weight_input", undone_at)
    ]
    groups = {"v": library.TransformScheme(type="hadamard", apply=steps)}
    transforms = library.TransformConfig(config_groups=groups).model_dump(mode="json")
    config = configured("compressed-tensors", transform_config=transforms, sparsity_config={})
    parts = in_layer({"weight": torch.ones(2, 2).to(torch.int8), "weight_scale": torch.ones(1)})
    if undone_at == "input":
        with pytest.raises(OSError, match="a transform of the input"):
            shown(parts, config)
    else:
        assert_shows(shown(parts, config), {"layer.weight": torch.ones(2, 2)})


def test_exponents_that_are_stored_as_floats_are_not_taken_for_scales(shown):
    library = pytest.importorskip("compressed_tensors", minversion="0.21")
    scheme = library.quantization.preset_name_to_scheme("MXFP4A16", ["Linear"])
    scheme.weights.scale_dtype = torch.bfloat16
    state = {"weight": random(2, 32), "weight_scale": torch.ones(2, 1)}
    parts = library.compressors.MXFP4PackedCompressor.compress(state, scheme)
    with pytest.raises(ValueError, match="expected exponents of one byte"):
        shown(in_layer(parts), configured("compressed-tensors"))


def bare_package(name):
    """Makes a package importable without running its start, which wants a whole training stack."""
    if name not in sys.modules:
        if not (spec := importlib.util.find_spec(name)):
            pytest.skip(f"{name} is not installed")
        sys.modules[name] = importlib.util.module_from_spec(spec)
    return sys.modules[name]


def grid_of_groups(groups, rows, bits):
    """Scales that are powers of two, so that the packers' float16 is exact, and zero points."""
    scales = 2.0 ** -random_bytes(groups, rows, low=2, high=6).float()
    return scales, random_bytes(groups, rows, low=1, high=1 << bits).float()


def linear(rows, columns):
    layer = torch.nn.Linear(columns, rows, bias=False)
    layer.weight.data = random(rows, columns) / 4
    return layer


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("version", "shuffled"), [(1, False), (1, True), (2, False)])
def test_gptq(shown, bits, version, shuffled):
    bare_package("auto_round")
    bare_package("auto_round.utils").get_packing_device = torch.device
    name = "auto_round_extension.torch.qlinear_torch" + ("_zp" if version == 1 else "")
    layer = importlib.import_module(name).QuantLinear(bits, 32, 96, 64, bias=False)
    layer.device = "cpu"
    scales, zeros = grid_of_groups(3, 64, bits)
    layer.pack(linear(64, 96), scales.T, zeros.T, device="cpu")
    parts = {name: getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
    if shuffled:
        order = torch.randperm(96, generator=torch.Generator().manual_seed(1))
        parts["g_idx"] = layer.g_idx = (order // 32).int()
    settings = {"bits": bits, "group_size": 32, "desc_act": shuffled}
    if version == 1:
        found = shown(in_layer(parts), settings, "quantize_config.json")
    else:
        found = shown(in_layer(parts), configured("gptq", checkpoint_format="gptq_v2", **settings))
    assert_shows(found, {"layer.weight": layer(torch.eye(96)).T})


def test_awq(shown):
    for package in ("awq", "awq.modules.linear"):
        bare_package(package)
    gemm = importlib.import_module("awq.modules.linear.gemm")
    scales, zeros = grid_of_groups(3, 64, 4)
    weight = linear(64, 96)
    low, step = (-zeros * scales).repeat_interleave(32, 0).T, scales.repeat_interleave(32, 0).T
    weight.weight.data = weight.weight.data.clamp(low, low + 15 * step)
    layer = gemm.WQLinear_GEMM.from_linear(weight, 4, 32, scales=scales, zeros=zeros)
    parts = {name: getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
    expected = gemm.dequantize_gemm(*parts.values(), 4, 32).T.float()
    found = shown(in_layer(parts), configured("awq", bits=4, group_size=32, version="GEMM"))
    assert_shows(found, {"layer.weight": expected})


@pytest.fixture
def eager():
    """bitsandbytes would compile its kernels first, which takes many seconds."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("shape", "storage"), [((129, 131), "uint8"), ((64, 64), "bfloat16")])
def test_bitsandbytes_with_four_bits(shown, kind, nested, shape, storage):
    library = pytest.importorskip("bitsandbytes").functional
    options = {"compress_statistics": nested, "quant_storage": getattr(torch, storage)}
    codes, state = library.quantize_4bit(random(*shape), quant_type=kind, **options)
    parts = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    expected = library.dequantize_4bit(codes, state)
    # Its kernels for fp4 have a table of their own, with fewer digits than the one in the file.
    rtol = 1e-6 if kind == "fp4" else 0
    assert_shows(shown(in_layer({"weight": codes, **parts})), {"layer.weight": expected}, rtol)


def test_bitsandbytes_with_eight_bits(shown):
    library = pytest.importorskip("bitsandbytes")
    layer = library.nn.Linear8bitLt(40, 24, bias=False, has_fp16_weights=False).to("cpu")
    parts = layer.state_dict()
    expected = library.functional.int8_vectorwise_dequant(parts["weight"], parts["SCB"])
    assert_shows(shown(in_layer(parts)), {"layer.weight": expected}, rtol=3e-7)


def test_mxfp4(shown):
    convert = pytest.importorskip("transformers.integrations.mxfp4").convert_moe_packed_tensors
    blocks, scales = random_bytes(3, 10, 2, 16), random_bytes(3, 10, 2, low=120, high=130)
    expected = convert(blocks, scales, dtype=torch.float32)
    parts = {"up_blocks": blocks, "up_scales": scales}
    parts |= {"mlp1_weight.blocks": blocks.clone(), "mlp1_weight.scales": scales.clone()}
    found = shown(parts, configured("mxfp4"))
    assert_shows(found, {"up": expected, "mlp1_weight": expected.transpose(1, 2)})


@pytest.mark.parametrize(
    ("mode", "bits", "group"),
    [
        *[("affine", bits, 32) for bits in (2, 3, 4, 5, 6, 8)],
        *[("mxfp4", 4, 32), ("mxfp8", 8, 32), ("nvfp4", 4, 16)],
    ],
)
def test_mlx(shown, mode, bits, group):
    """The second layer has settings of its own."""
    mx = pytest.importorskip("mlx.core")
    settings = {"group_size": group, "bits": bits, "mode": mode}
    own = {"group_size": 64, "bits": 8}
    parts, expected = {}, {}
    for name, shape, options in [("experts", (2, 5, 96), settings), ("head", (3, 128), own)]:
        made = mx.quantize(mx.array(random(*shape).numpy()), **options)
        for role, part in zip(["weight", "scales", "biases"], made):
            parts[f"{name}.{role}"] = torch.from_numpy(np.array(part))
        expected[f"{name}.weight"] = np.array(mx.dequantize(*made, **options, dtype=mx.float32))
    config = {"quantization": {**settings, "head": own}}
    assert_shows(shown(parts, config), expected)


@pytest.mark.parametrize(
    "own",
    [{"bits": 8}, *({"mode": mode} for mode in ("affine", "mxfp4", "mxfp8", "nvfp4"))],
    ids=str,
)
def test_what_an_mlx_layers_own_settings_omit_is_not_the_models(shown, own):
    mx, nn = pytest.importorskip("mlx.core"), pytest.importorskip("mlx.nn")
    settings, model = {"group_size": 32, "bits": 8}, nn.Module()
    model.head = nn.Linear(128, 3, bias=False)
    nn.quantize(model, **settings, class_predicate=lambda *_: own)
    head = model.head
    options = {"group_size": head.group_size, "bits": head.bits, "mode": head.mode}
    expected = mx.dequantize(
        head.weight, head.scales, head.get("biases"), **options, dtype=mx.float32
    )
    parts = {f"head.{k}": torch.from_numpy(np.array(v)) for k, v in head.parameters().items()}
    found = shown(parts, {"quantization": {**settings, "head": own}})
    assert_shows(found, {"head.weight": np.array(expected)}, rtol=1e-6)
