"""Pictures of tensors, as Pillow reads them."""

import numpy as np
import pytest

Image = pytest.importorskip("PIL.Image")

NAN, INF, LINE = (0, 200, 0), (255, 0, 255), (25, 90, 180)
DARKEST_BLUE, MIDDLE, DARKEST_RED = (10, 25, 80), (247, 246, 242), (90, 5, 20)
HEADING = 76


@pytest.fixture
def draw(cli, tmp_path):
    def picture(array, mode="RGB"):
        np.save(tmp_path / "w.npy", array)
        cli("export", tmp_path / "w.npy", tmp_path / "w.png")
        with Image.open(tmp_path / "w.png") as image:
            assert max(image.size) <= 2048
            return np.asarray(image.convert(mode))

    return picture


def where(pixels, colour):
    """The rows and the columns of that colour, below the heading."""
    return np.nonzero((pixels[HEADING:] == colour).all(axis=2))


def cells_of(pixels, count):
    """The colours of a row of cells of the largest size."""
    return [tuple(pixels[HEADING + 36, 40 + 32 + 64 * i]) for i in range(count)]


def test_a_scale_with_both_signs_is_centred_on_zero(draw):
    low, zero, half, high = cells_of(draw([[-4.0, 0, 2, 1], [0, 0, 3, 3]]), 4)
    assert (low, zero) == (DARKEST_BLUE, MIDDLE)
    assert DARKEST_RED[1] < half[1] < high[1] and half[0] > half[2]


def test_values_of_one_sign_use_their_own_range(draw):
    assert cells_of(draw([[1000, 1002], [1001, 1001]]), 2) == [MIDDLE, DARKEST_RED]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("bad, colour, other", [(np.nan, NAN, INF), (-np.inf, INF, NAN)])
def test_one_bad_value_survives_scaling_down(draw, order, bad, colour, other):
    matrix = np.ones((4000, 2000), "f2", order)
    matrix[3000, 500] = bad
    pixels = draw(matrix)
    rows, columns = where(pixels, colour)
    # Cells are three rows by two columns, behind margins for the labels.
    assert (rows.mean(), columns.mean()) == (4 + 3000 // 3, 76 + 500 // 2)
    assert len(rows) > 100 and len(where(pixels, other)[0]) == 0


def test_a_vector_is_a_line_that_shows_a_spike_and_a_nan(draw):
    vector = np.zeros(1_000_000, "f4")
    vector[250_000], vector[750_000] = 1, np.nan
    pixels = draw(vector)
    rows, columns = where(pixels, LINE)
    width = columns.max() - columns.min()
    assert (columns[rows.argmin()] - columns.min()) / width == pytest.approx(0.25, abs=0.01)
    assert (where(pixels, NAN)[1].mean() - columns.min()) / width == pytest.approx(0.75, abs=0.01)
    assert rows.max() - rows.min() > 350


@pytest.mark.parametrize("channels, mode", [(3, "RGB"), (4, "RGBA")])
def test_an_image_is_itself(draw, channels, mode):
    image = np.random.default_rng(0).integers(0, 256, (200, 300, channels), "u1")
    for form in image, image[None], image.transpose(2, 0, 1):
        assert np.array_equal(draw(form, mode), image)
    tall = np.repeat(image[:, :9], 20, axis=0)
    assert np.array_equal(draw(tall, mode), tall[::2, ::2])


def test_higher_ranks_are_tiles(draw):
    tiles = np.zeros((2, 2, 3, 3))
    tiles[1, 0] = np.nan
    rows, columns = where(draw(tiles), NAN)
    assert (rows.min(), columns.min(), len(rows)) == (4 + 4 * 64, 16, 9 * 64 * 64)


def test_any_shape_and_range_is_drawn(draw):
    rng = np.random.default_rng(0)
    shapes = [(), (0,), (3, 0), (1, 1), (2, 9999), (9999, 2), (383, 384, 2, 2), (2,) * 12, (5, 1)]
    ranges = [[0], [np.nan], [-1.7e308, 1.7e308], [5e-324, 0], [-5e-324, 1e300], [1, 1 + 2e-16]]
    for shape in shapes:
        for values in [*ranges, [1j], [True, False], [2**63 - 1, -(2**63)]]:
            if np.prod(shape) < 10_000 or values == [0]:
                assert draw(rng.choice(values, shape)).shape[0] > HEADING


def test_strings_have_no_picture(cli, tmp_path):
    np.save(tmp_path / "w.npy", ["a"])
    done = cli("export", tmp_path / "w.npy", tmp_path / "w.png", check=False)
    assert done.returncode == 1 and "expected numbers for a picture" in done.stderr
