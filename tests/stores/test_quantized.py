"""Dequantized weights as a source: missing parts, mounts, overlays, and reads of any range."""

import errno
import json
import os
import random
import threading

import numpy as np
import pytest

from support import SOAK, stores
from support.mounts import eventually

TYPES = {"f4": "F32", "f2": "F16", "i1": "I8", "u1": "U8", "i4": "I32", "u4": "U32", "i8": "I64"}
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], "f4")


def save(path, parts, settings=None):
    """A part is an array, or a safetensors type and an array of its bits."""
    typed = {
        k: v if isinstance(v, tuple) else (TYPES[v.dtype.str[1:]], v) for k, v in parts.items()
    }
    path.parent.mkdir(exist_ok=True)
    if settings is not None:
        key = "quantization_config" if "quant_method" in settings else "quantization"
        config = {"model_type": "test", "limit": float("inf"), key: settings}
        path.with_name("config.json").write_text(json.dumps(config))
    data = stores.safetensors_of({k: (t, v.shape, v.tobytes()) for k, (t, v) in typed.items()})
    stores.write(path.with_name("new"), data).rename(path)
    return path


def pack(codes, bits):
    """Streams along the last axis, low bits first, in words of 32 bits."""
    stream = (codes[..., None] >> np.arange(bits, dtype="u1") & 1).reshape(*codes.shape[:-1], -1)
    return np.ascontiguousarray(np.packbits(stream, axis=-1, bitorder="little")).view("i4")


def gptq(rows=32, columns=64, bits=4, group=32, seed=0):
    """Each of these makers gives a layer's parts, the model's settings, and the weight."""
    draw = np.random.default_rng(seed)
    codes = draw.integers(0, 1 << bits, (rows, columns), "u1")
    zeros = draw.integers(0, 1 << bits, (-(-columns // group), rows), "u1")
    scales = draw.normal(size=zeros.shape).astype("f2")
    order = draw.permutation(columns).astype("i4") // group
    parts = {
        "qweight": pack(codes, bits).T,
        "qzeros": pack(zeros, bits),
        "scales": scales,
        "g_idx": order,
    }
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": True}
    wrapped = (zeros.astype("f4") + 1) % (1 << bits)
    return parts, settings, (codes - wrapped[order].T) * scales[order].T


def awq(rows=32, columns=64, group=32, seed=0):
    draw = np.random.default_rng(seed)
    codes = draw.integers(0, 16, (columns, rows), "u1")
    zeros = draw.integers(0, 16, (columns // group, rows), "u1")
    scales = draw.normal(size=zeros.shape).astype("f2")
    order = np.arange(rows).reshape(-1, 4, 2).transpose(0, 2, 1).ravel()
    parts = {
        "qweight": pack(codes[:, order], 4),
        "qzeros": pack(zeros[:, order], 4),
        "scales": scales,
    }
    weight = (codes.astype("f4") - zeros.repeat(group, 0)) * scales.repeat(group, 0)
    return parts, {"quant_method": "awq", "group_size": group}, np.ascontiguousarray(weight.T)


def mlx(rows=4, columns=64, bits=4, group=32, seed=0):
    draw = np.random.default_rng(seed)
    codes = draw.integers(0, 1 << bits, (rows, columns), "u1")
    scales, biases = draw.normal(size=(2, rows, columns // group)).astype("f4")
    parts = {"weight": pack(codes, bits).view("u4"), "scales": scales, "biases": biases}
    weight = codes * scales.repeat(group, 1) + biases.repeat(group, 1)
    return parts, {"bits": bits, "group_size": group}, weight


def mxfp4(rows=4, columns=64, seed=0):
    draw = np.random.default_rng(seed)
    codes = draw.integers(0, 16, (2, rows, columns // 32, 32), "u1")
    scales = draw.integers(120, 130, codes.shape[:-1], "u1")
    parts = {"weight_blocks": pack(codes, 4).view("u1"), "weight_scales": scales}
    weight = np.ldexp(E2M1[codes], scales[..., None].astype("i4") - 127).reshape(2, rows, -1)
    return parts, {"quant_method": "mxfp4"}, np.ascontiguousarray(weight.transpose(0, 2, 1))


def fp8(scale=0.3):
    parts = {
        "weight": ("F8_E4M3", np.array([[0x38, 0x40, 0xB8]], "u1")),
        "weight_scale_inv": np.array([[scale]], "f4"),
    }
    return parts, {"quant_method": "fp8"}, np.array([[1, 2, -1]], "f4") * np.float32(scale)


def compressed():
    parts = {
        "weight_packed": pack(np.arange(8, dtype="u1")[None], 4),
        "weight_scale": np.full((1, 1), 2, "f4"),
        "weight_shape": np.array([1, 8]),
        "weight_zero_point": np.array([[9]], "i4"),
    }
    groups = {"all": {"weights": {"num_bits": 4, "symmetric": False}}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    return parts, settings, (np.arange(8, dtype="f4")[None] - 9) * 2


def nvfp4():
    parts = {
        "weight": pack(np.arange(16, dtype="u1")[None], 4).view("u1"),
        "weight_scale": ("F8_E4M3", np.array([[0x40]], "u1")),
        "weight_scale_2": np.array(3, "f4"),
    }
    return parts, {"quant_method": "modelopt"}, E2M1[None] * 6


def bitsandbytes():
    parts = {
        "weight": np.array([[0x12], [0x30]], "u1"),
        "weight.absmax": np.array([2], "f4"),
        "weight.quant_map": E2M1,
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(
            b'{"shape": [3], "blocksize": 64}', "u1"
        ),
    }
    return parts, {"quant_method": "bitsandbytes"}, np.array([1, 2, 3], "f4")


FAMILIES = [fp8, compressed, gptq, awq, bitsandbytes, mxfp4, nvfp4, mlx]
NORM = {"norm.weight": np.ones(3, "f2")}


def model(folder, layer):
    """Saves a layer as "a" beside a plain tensor, and gives what should show."""
    parts, settings, weight = layer
    save(folder / "model.safetensors", {f"a.{k}": v for k, v in parts.items()} | NORM, settings)
    return {"a.weight": weight} | NORM


def read_all(path, **options):
    import npyfs

    return dict(npyfs.open(path, dequantize=True, **options))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_missing_part_is_an_error_that_names_it(tmp_path, family):
    parts, settings, weight = family()
    expected = model(tmp_path, (parts, settings, weight))
    stores.assert_same_arrays(read_all(tmp_path), expected)
    for missing in parts:
        model(tmp_path, ({k: v for k, v in parts.items() if k != missing}, settings, weight))
        with pytest.raises(OSError, match=f"tensor a.weight: its part a.{missing} is missing"):
            read_all(tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"checkpoint_format": "marlin"}, "marlin"),
        ({"is_marlin_format": True}, "marlin"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ({"config_groups": {"a": {}, "b": {"format": "lut-b"}}}, "lut-b"),
        ({"checkpoint_format": "gptq_p"}, "gptq_p"),
        ({"quant_method": "awq", "version": "gemv"}, "gemv"),
        ({"quant_method": "other"}, '"other"'),
        ("{", "config.json: found bad JSON"),
        ("{}", "put the model's config.json beside"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(cli, tmp_path, change, words):
    model(tmp_path, gptq())
    if isinstance(change, dict):
        change = json.dumps({"quantization_config": gptq()[1] | change})
    (tmp_path / "config.json").write_text(change)
    done = cli("ls", "--dequantize", tmp_path, check=False)
    assert done.returncode == 1 and words in done.stderr


MARK = {"comfy_quant": np.frombuffer(b'{"format": "any"}', "u1")}
ONE_SCALE = {"weight_scale": np.ones((1, 1), "f4")}
MXFP8 = {"weight": ("F8_E4M3", np.ones((2, 32), "u1")), "weight_scale": np.ones((2, 1), "u1")}
WIDE_NVFP4 = nvfp4()[0] | {
    "weight": np.ones((2, 8), "u1"),
    "weight_scale": ("F8_E4M3", np.ones((2, 1), "u1")),
}


@pytest.mark.parametrize(
    ("parts", "method", "words"),
    [
        (WIDE_NVFP4, None, "its settings are missing"),
        (MXFP8, None, "its settings are missing"),
        ({"weight": np.ones((1, 4), "i1")} | ONE_SCALE, None, "its settings are missing"),
        (WIDE_NVFP4 | MARK, "modelopt", "a.comfy_quant"),
        (MXFP8 | MARK, None, "a.comfy_quant"),
        ({"weight": np.ones((1, 4), "i1")} | ONE_SCALE | MARK, None, "a.comfy_quant"),
        (WIDE_NVFP4 | {"pre_quant_scale": np.ones(16, "f2")}, "modelopt", "a.pre_quant_scale"),
        ({"weight": np.ones((1, 16), "u1")} | ONE_SCALE, "modelopt", "a.weight_scale"),
    ],
)
def test_variants_that_only_look_like_a_family_are_refused(tmp_path, parts, method, words):
    model(tmp_path, (parts, method and {"quant_method": method}, None))
    with pytest.raises((OSError, ValueError), match=words):
        read_all(tmp_path)


def test_comfyuis_plain_fp8_loses_its_mark(tmp_path):
    parts = {"weight": fp8()[0]["weight"]} | ONE_SCALE | MARK
    expected = model(tmp_path, (parts, None, fp8(1)[2]))
    stores.assert_same_arrays(read_all(tmp_path), expected)


def test_a_method_that_is_unknown_is_named(cli, tmp_path):
    save(
        tmp_path / "model.safetensors", {"a.W_q": np.ones(2, "u1")} | NORM, {"quant_method": "hqq"}
    )
    done = cli("ls", "--dequantize", tmp_path)
    assert done.stderr.count("hqq") == 1 and "a.W_q" in done.stdout


def test_a_plain_model_is_left_alone(cli, tmp_path):
    names = [
        "a.weight",
        "a.scale",
        "a.scales",
        "a.weight_scale",
        "a.input_scale",
        "b_blocks",
        "b_scales",
        "c.biases",
    ]
    parts = dict.fromkeys(names, np.ones((2, 2), "f4")) | {"ids.weight": np.ones(2, "i1")}
    parts |= {"d.weight": np.ones((2, 2), "i1"), "d.weight_scale": np.ones(2, "f4")}
    save(tmp_path / "model.safetensors", parts)
    (tmp_path / "config.json").write_text("not JSON")
    stores.assert_same_arrays(read_all(tmp_path), parts)
    assert cli("ls", tmp_path).stderr == ""


def test_without_the_option_there_is_one_note_and_diff_compares_values(cli, tmp_path):
    expected = model(tmp_path / "quantized", gptq())
    done = cli("check", tmp_path / "quantized")
    assert len(done.stderr.splitlines()) == 1 and "--dequantize" in done.stderr
    plain = save(tmp_path / "plain" / "model.safetensors", expected)
    assert cli("diff", tmp_path / "quantized", plain).stderr == ""
    cli("export", "--dequantize", tmp_path / "quantized", tmp_path / "out.npz")
    stores.assert_same_arrays(dict(np.load(tmp_path / "out.npz")), expected)


def test_parts_may_lie_in_several_shards_and_components_have_their_own_settings(tmp_path):
    parts, settings, weight = gptq()
    files = {f"a.{name}": f"{name}.safetensors" for name in parts}
    for name, part in parts.items():
        save(tmp_path / "unet" / files[f"a.{name}"], {f"a.{name}": part}, settings)
    (tmp_path / "unet/model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    expected = {f"vae/{name}": array for name, array in model(tmp_path / "vae", awq()).items()}
    stores.assert_same_arrays(read_all(tmp_path), expected | {"unet/a.weight": weight})


def test_a_mount_shows_the_weights_and_follows_its_store(mount, tmp_path):
    import npyfs

    expected = model(tmp_path, fp8())
    mounted = mount("-o", "dequantize", tmp_path)
    stores.assert_same_arrays(stores.load_all(mounted), expected)
    stores.assert_same_arrays(dict(npyfs.open(mounted)), expected)
    assert not (mounted / "a.weight_scale_inv.npy").exists()
    assert "quantization" not in (mounted / "config.json").read_text()

    expected = model(tmp_path, gptq())
    eventually(lambda: np.load(mounted / "a.weight.npy").shape == (32, 64), "the new weights")
    stores.assert_same_arrays(stores.load_all(mounted), expected)


@pytest.mark.parametrize("family", [fp8, gptq])
@pytest.mark.parametrize("edit", ["save", "patch", "replace", "rename", "remove", "chmod"])
def test_an_edit_under_an_overlay_replaces_the_parts(cli, mount, tmp_path, shm, family, edit):
    import npyfs

    before = model(tmp_path, family())
    mounted = mount("-o", f"dequantize,overlay={shm}/overlay", tmp_path)
    (mounted / ".snapshots/before").mkdir()
    path, after = mounted / "a.weight.npy", {**before, "a.weight": before["a.weight"] + 100}
    if edit == "save":
        np.save(path, after["a.weight"])
    elif edit == "patch":
        mapped = np.load(path, mmap_mode="r+")
        mapped += 100
        mapped.flush()
        del mapped
    elif edit == "replace":
        np.save(mounted / "new.npy", after["a.weight"])
        os.replace(mounted / "new.npy", path)
    elif edit == "rename":
        path.rename(mounted / "b.npy")
        after = {"b": before["a.weight"]} | NORM
    elif edit == "remove":
        path.unlink()
        after = NORM
    else:
        path.chmod(0o600)
        assert path.stat().st_mode & 0o777 == 0o600
        after = before
    stores.assert_same_arrays(stores.load_all(mounted), after)
    stores.assert_same_arrays(stores.load_all(mounted / ".snapshots/before"), before)
    changes = {"rename": "D\ta.weight\nA\tb\n", "remove": "D\ta.weight\n", "chmod": ""}
    assert cli("status", mounted.path).stdout == changes.get(edit, "M\ta.weight\n")
    mounted.unmount()
    stores.assert_same_arrays(read_all(shm / "overlay"), after)
    if edit != "chmod":
        stores.assert_same_arrays(dict(npyfs.open(shm / "overlay")), after)
    cli("check", shm / "overlay")


def test_hidden_parts_cannot_be_written_but_other_names_are_free(tmp_path, shm):
    import npyfs

    expected = model(tmp_path, gptq())
    store = npyfs.open(tmp_path, overlay=shm / "overlay", dequantize=True)
    with pytest.raises(OSError, match="hidden as a part") as refusal:
        store["a.scales"] = np.ones(2)
    assert refusal.value.errno == errno.EROFS
    store["b.qweight"] = expected["b.qweight"] = np.ones(2)
    stores.assert_same_arrays(read_all(shm / "overlay"), expected)


def test_a_reader_never_sees_new_values_with_old_scales(tmp_path, shm):
    import npyfs

    parts, settings, weight = fp8()
    names = [f"{number}.weight" for number in range(300 if SOAK else 40)]
    layers = {name[:-6] + role: part for name in names for role, part in parts.items()}
    save(tmp_path / "model.safetensors", layers, settings)
    store = npyfs.open(tmp_path, overlay=shm / "overlay", dequantize=True)
    writer = threading.Thread(target=lambda: [store.update({name: weight + 8}) for name in names])
    writer.start()
    for name in names:
        while not np.array_equal(found := store[name], weight + 8):
            assert np.array_equal(found, weight) and set(store) == set(names)
    writer.join()


def random_layer(draw):
    size = {
        "rows": 32 * draw.randint(1, 3),
        "columns": 64 * draw.choice([1, 3, 70]),
        "seed": draw.getrandbits(32),
    }
    bits, group = draw.choice([2, 3, 4, 5, 6, 8]), draw.choice([16, 32, 64])
    makers = [
        lambda: gptq(**size, bits=bits, group=group + draw.choice([0, 9])),
        lambda: awq(**size, group=group),
        lambda: mlx(**size, bits=bits, group=group),
        lambda: mxfp4(**size),
    ]
    return draw.choice(makers)()


@pytest.mark.parametrize("seed", range(400 if SOAK else 12))
def test_any_range_of_a_random_layer_reads_right(mount, tmp_path, seed):
    """The first is larger than what is transposed at a time."""
    draw = random.Random(seed)
    expected = model(tmp_path, random_layer(draw) if seed else gptq(4192, 1088, 8))["a.weight"]
    data = expected.tobytes()
    mounted = mount("-o", "dequantize", tmp_path)
    with open(mounted / "a.weight.npy", "rb", buffering=0) as file:
        for _ in range(20):
            offset, size = draw.randrange(len(data)), draw.choice([1, 7, 5000, 70001])
            assert os.pread(file.fileno(), size, 128 + offset) == data[offset : offset + size]
    assert read_all(tmp_path)["a.weight"].tobytes() == data
