"""ONNX models, against the onnx package."""

import random
import warnings

import numpy as np
import pytest

from support import SOAK, stores

onnx = pytest.importorskip("onnx", minversion="1.24")
helper, numpy_helper, Tensor = onnx.helper, onnx.numpy_helper, onnx.TensorProto

TYPES = [name for name in Tensor.DataType.keys() if name not in ("UNDEFINED", "STRING")]  # noqa: SIM118


def graph(nodes=(), initializers=(), **more):
    return helper.make_graph(nodes, "graph", [], [], initializers, **more)


def save(path, *parts, **more):
    onnx.save(helper.make_model(graph(*parts, **more)), path)
    return path


def as_shown(array):
    """NumPy's own types stay. Small floats widen, and small integers take a byte each."""
    if array.dtype.kind == "O":
        return array.astype(str)
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype({"in": "i1", "ui": "u1"}.get(array.dtype.name[:2], "f4"))


def read_all(path):
    import npyfs

    return dict(npyfs.open(path))


def random_array(kind, shape, seed=0):
    dtype = helper.tensor_dtype_to_np_dtype(Tensor.DataType.Value(kind))
    bits = {"BOOL": 1, "INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4}
    bits = bits.get(kind, 6 if "FLOAT6" in kind else 8)
    size = int(np.prod(shape)) * dtype.itemsize
    array = np.random.default_rng(seed).integers(0, 1 << bits, size, "u1").view(dtype)
    with np.errstate(invalid="ignore"):
        array[~np.isfinite(as_shown(array))] = 1
    return array.reshape(shape)


def in_both_forms(name, array):
    raw = numpy_helper.from_array(array, f"raw/{name}")
    return raw, helper.make_tensor(f"fields/{name}", raw.data_type, array.shape, array.ravel())


@pytest.mark.parametrize("kind", TYPES)
def test_every_type_reads_raw_and_from_its_field(mount, tmp_path, kind):
    shapes = [(), (0, 3), (3, 5), (201, 203)]
    tensors = [
        tensor for shape in shapes for tensor in in_both_forms(shape, random_array(kind, shape))
    ]
    expected = {tensor.name: as_shown(numpy_helper.to_array(tensor)) for tensor in tensors}
    stores.assert_same_arrays(stores.load_all(mount(save(tmp_path / "m", [], tensors))), expected)


def constant(name, **value):
    return helper.make_node("Constant", [], [name], **value)


def tensor(values, name=""):
    return numpy_helper.from_array(np.array(values), name)


def sparse(name, indices):
    return helper.make_sparse_tensor(tensor([1.5, 2.5], name), tensor(indices), [2, 3])


def test_constants_subgraphs_and_functions(tmp_path):
    inner = helper.make_node("Loop", [], [], body=graph([constant("c", value_int=-7)]))
    branches = {
        "then_branch": graph([inner], [tensor([1], "w")]),
        "else_branch": graph([], [tensor([2], "w")]),
    }
    nodes = [
        constant("/layer/Constant_output_0", value=tensor([[1.0, 2.0]], "unused")),
        constant("f", value_float=0.5),
        constant("fs", value_floats=[1.0, 2.0]),
        constant("is", value_ints=[-1, 2**40]),
        constant("ss", value_strings=["ab", "", "xyz"]),
        constant("sparse", sparse_value=sparse("", [1, 5])),
        helper.make_node("ConstantOfShape", [], [], value=tensor([0.0])),
        helper.make_node("If", [], [], name="choose", **branches),
        helper.make_node("If", [], [], name="choose", then_branch=graph([], [tensor(3, "w")])),
        helper.make_node("LabelEncoder", [], [], name="labels", keys_tensor=tensor([4, 5])),
    ]
    model = helper.make_model(
        graph(
            nodes,
            [tensor(["né", "a"], "words")],
            sparse_initializer=[sparse("s", [[0, 1], [1, 2]])],
        ),
        functions=[helper.make_function("d", "F", [], [], [constant("k", value_float=2.0)], [])],
        producer_name="test",
    )
    helper.set_model_props(model, {"author": "nobody"})
    onnx.save(model, tmp_path / "model.onnx")
    dense = np.array([[0, 1.5, 0], [0, 0, 2.5]])
    expected = {
        "/layer/Constant_output_0": np.array([[1.0, 2.0]]),
        "f": np.array(0.5, "f4"),
        "fs": np.array([1, 2], "f4"),
        "is": np.array([-1, 2**40]),
        "ss": np.array(["ab", "", "xyz"]),
        "sparse": dense,
        "s": dense,
        "words": np.array(["né", "a"], "U3"),
        "choose/then_branch/w": np.array([1]),
        "choose/then_branch/w~1": np.array(3),
        "choose/then_branch/Loop_0/body/c": np.array(-7),
        "choose/else_branch/w": np.array([2]),
        "labels/keys_tensor": np.array([4, 5]),
        "functions/F/k": np.array(2, "f4"),
    }
    stores.assert_same_arrays(read_all(tmp_path), expected)
    assert stores.listing(tmp_path)["metadata"] == {"producer_name": "test", "author": "nobody"}


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data(tmp_path, one_file):
    arrays = {kind: random_array(kind, (7, 9)) for kind in ("FLOAT", "BFLOAT16", "INT4")}
    model = helper.make_model(graph([], [tensor(array, name) for name, array in arrays.items()]))
    path = tmp_path / "model.onnx"
    options = {"all_tensors_to_one_file": one_file, "location": "data", "size_threshold": 0}
    onnx.save(model, path, save_as_external_data=True, **options)
    stores.assert_same_arrays(read_all(path), {k: as_shown(v) for k, v in arrays.items()})

    data = tmp_path / ("data" if one_file else "INT4")
    data.write_bytes(data.read_bytes()[:-1])
    assert f"tensor INT4: {data.name}: cut short" in stores.refusal(path)
    data.unlink()
    assert f"its part {data.name} is missing" in stores.refusal(path)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"location": "../data"}, "inside its own folder"),
        ({"location": "/data"}, "inside its own folder"),
        ({"location": "data\0"}, "NUL"),
        ({"location": "data", "offset": "-4"}, "no number"),
        ({"location": "data", "offset": "9" * 19}, "the offset"),
        ({"location": "data", "length": "7"}, "found 7 bytes, expected 8"),
    ],
)
def test_bad_external_entries_are_refused(tmp_path, entries, words):
    outside = Tensor(name="w", data_type=Tensor.FLOAT, dims=[2], data_location=Tensor.EXTERNAL)
    for key, value in entries.items():
        outside.external_data.add(key=key, value=value)
    (tmp_path / "data").write_bytes(bytes(8))
    path = stores.write(tmp_path / "m", helper.make_model(graph([], [outside])).SerializeToString())
    message = stores.refusal(path)
    assert "tensor w: " in message and words in message


def test_the_default_of_a_functions_attribute(tmp_path):
    defaults = [helper.make_attribute("table", tensor([1, 2])), helper.make_attribute("axis", 1)]
    function = helper.make_function("d", "F", [], [], [], [], attribute_protos=defaults)
    onnx.save(helper.make_model(graph(), functions=[function]), tmp_path / "m.onnx")
    found = {name: array.tolist() for name, array in read_all(tmp_path / "m.onnx").items()}
    assert found == {"functions/F/table": [1, 2]}


def test_what_cannot_be_shown_is_named(cli, tmp_path):
    tensors = [Tensor(name="new", data_type=99), tensor([1], "cut"), tensor([1], "fine")]
    tensors[1].segment.end = 1
    done = cli("ls", save(tmp_path / "m", [], tensors))
    assert "new is left out: found the unknown ONNX type 99" in done.stderr
    assert "cut is left out: found just a segment" in done.stderr and "fine" in done.stdout


def test_values_that_do_not_fit_their_shape_are_errors(tmp_path):
    short = Tensor(name="w", data_type=Tensor.FLOAT, dims=[3], float_data=[1, 2])
    assert "tensor w: damaged: found 8 bytes, expected 12" in stores.refusal(
        save(tmp_path / "m", [], [short])
    )
    short = Tensor(name="w", data_type=Tensor.INT64, dims=[3], int64_data=[-1, -2])
    with pytest.raises(OSError, match="found 2 values, expected 3"):
        read_all(save(tmp_path / "m", [], [short]))
    for indices, words in [([5, 1], "out of order"), ([[0, 0], [0, 3]], "outside")]:
        with pytest.raises(OSError, match=words):
            read_all(save(tmp_path / "m", sparse_initializer=[sparse("s", indices)]))


def test_graphs_may_not_nest_without_end(tmp_path):
    inner = graph()
    for _ in range(25):
        inner = graph([helper.make_node("Loop", [], [], body=inner)])
    onnx.save(helper.make_model(inner), tmp_path / "m")
    assert "deeper than the limit of 24" in stores.refusal(tmp_path / "m")


@pytest.mark.parametrize("seed", range(300 if SOAK else 8))
def test_a_random_model_reads_right_and_no_start_of_it_passes_for_less(tmp_path, seed):
    draw = random.Random(seed)
    shapes = [[draw.randrange(6) for _ in range(draw.randrange(4))] for _ in range(12)]
    tensors = [
        draw.choice(in_both_forms(number, random_array(draw.choice(TYPES), shape, seed)))
        for number, shape in enumerate(shapes)
    ]
    nodes = [constant(each.name, value=each) for each in tensors[:6]]
    expected = {each.name: as_shown(numpy_helper.to_array(each)) for each in tensors}
    whole = save(tmp_path / "m", nodes, tensors[6:]).read_bytes()
    stores.assert_same_arrays(read_all(tmp_path / "m"), expected)
    for size in draw.sample(range(len(whole)), 30):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                found = read_all(stores.write(tmp_path / "cut", whole[:size]))
            except (OSError, ValueError):
                continue
        stores.assert_same_arrays(found, expected)


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("repository", "name"),
    [
        ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    ],
)
def test_a_published_model(mount, repository, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download(repository, name)
    except Exception as error:  # Each version of the client has other ways to say "offline".
        pytest.skip(f"cannot download {repository}: {error}")
    whole = onnx.load(path).graph
    tensors = {each.name: each for each in whole.initializer}
    tensors |= {n.output[0]: n.attribute[0].t for n in whole.node if n.op_type == "Constant"}
    expected = {name: numpy_helper.to_array(each) for name, each in tensors.items()}
    assert len(expected) > 100
    stores.assert_same_arrays(read_all(path), expected)
    # A name that begins with a slash has an empty first part, which is escaped.
    escaped = {"%%" * name.startswith("/") + name: array for name, array in expected.items()}
    stores.assert_same_arrays(stores.load_all(mount(path)), escaped)
