"""bfloat16 and the floats of a byte or less, bit for bit against ml_dtypes."""

import numpy as np
import pytest

from support import stores

ml_dtypes = pytest.importorskip("ml_dtypes")

SAFETENSORS_TYPES = {
    "bfloat16": ("BF16", 16),
    "float8_e4m3fn": ("F8_E4M3", 8),
    "float8_e4m3fnuz": ("F8_E4M3FNUZ", 8),
    "float8_e5m2": ("F8_E5M2", 8),
    "float8_e5m2fnuz": ("F8_E5M2FNUZ", 8),
    "float8_e8m0fnu": ("F8_E8M0", 8),
    "float6_e2m3fn": ("F6_E2M3", 6),
    "float6_e3m2fn": ("F6_E3M2", 6),
    "float4_e2m1fn": ("F4", 4),
}
OTHER_TYPES = ["float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]
OTHER_TYPES += ["float6_e2m3fn_padded", "float6_e3m2fn_padded", "float4_e2m1fn_padded"]


def peer_type(name):
    return getattr(ml_dtypes, name.removesuffix("_padded"))


def widen(codes, name):
    with np.errstate(invalid="ignore"):
        return codes.view(peer_type(name)).astype(np.float32)


def all_codes(bits):
    return np.arange(1 << bits, dtype="<u2" if bits == 16 else "u1")


def pack(codes, bits):
    """Low bits first, with no padding."""
    spread = np.unpackbits(codes.view("u1"), bitorder="little").reshape(codes.size, -1)
    return np.packbits(spread[:, :bits], bitorder="little").tobytes()


def mount_codes(mount, tmp_path, name, codes, *options):
    """Mounts a store whose tensor x has these codes."""
    if name in SAFETENSORS_TYPES:
        dtype, bits = SAFETENSORS_TYPES[name]
        data = stores.safetensors_of({"x": (dtype, codes.shape, pack(codes, bits))})
        return mount(*options, stores.write(tmp_path / "store", data))
    np.savez(tmp_path / "store.npz", x=codes.view([(name, "u1")]))
    return mount(*options, tmp_path / "store.npz")


def bits_of(name):
    return SAFETENSORS_TYPES[name][1] if name in SAFETENSORS_TYPES else 8


@pytest.mark.parametrize("name", [*SAFETENSORS_TYPES, *OTHER_TYPES])
def test_every_bit_pattern_widens_exactly(mount, tmp_path, name):
    bits = bits_of(name)
    # Rolled, so that a packed code takes each place in its block.
    codes = np.stack([np.roll(all_codes(bits), shift) for shift in range(4)])
    mounted = mount_codes(mount, tmp_path, name, codes)
    stores.assert_same_arrays(stores.load_all(mounted), {"x": widen(codes, name)})

    raw = np.load(mounted / ".raw/x.npy")
    assert raw.tobytes() == pack(codes, bits)
    assert raw.dtype.names == (None if name == "bfloat16" else (name,))


@pytest.mark.parametrize("name", [*SAFETENSORS_TYPES, *OTHER_TYPES])
def test_float32_saved_over_a_small_float_rounds_as_ml_dtypes_does(mount, tmp_path, name):
    # Every tie is the top half of a float32, or that and one more bit. Try them and both sides.
    tops = np.arange(1 << 16, dtype="<u4") << 16
    ends = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], "<u4")
    values = (tops[:, None] | ends).ravel().view("<f4")
    with np.errstate(invalid="ignore", over="ignore"):
        codes = values.astype(peer_type(name)).view(all_codes(bits_of(name)).dtype)

    overlay = f"overlay={tmp_path / 'changes'},nosync"
    mounted = mount_codes(mount, tmp_path, name, np.zeros_like(codes), "-o", overlay)
    np.save(mounted / "x.npy", values)
    assert np.load(mounted / ".raw/x.npy").tobytes() == pack(codes, bits_of(name))
