"""Deep, float, signed, many-band and transparent images keep their contrast."""

import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from multiscaledet import InputError, load_dataset, read_image
from multiscaledet.data.images import measure_intensity, pil_to_bgr, read_header, to_bgr
from multiscaledet.data.intensity import Intensity
from tests.data.pictures import Album, photo

COLOR = cv2.normalize(photo(0).astype(float), None, 0, 1, cv2.NORM_MINMAX)  # BGR
GREY = COLOR[..., 0]
RGB = COLOR[..., ::-1]


def marked(values, mark, rows=6):
    values = values.copy()
    values[:rows, : None if rows > 1 else 1] = mark
    return values


def tiff(values, **options):
    return lambda path: tifffile.imwrite(path, values, **options)


def opencv(values):
    return lambda path: cv2.imwrite(str(path), values)


BANDS = np.dstack([RGB, 1 - RGB]) * 4000
FILES = {
    "12-bit colour.png": (opencv((COLOR * 4095).astype("u2")), COLOR),
    "12-bit colour.tif": (opencv((COLOR * 4095).astype("u2")), COLOR),
    "12-bit colour.ppm": (opencv((COLOR * 4095).astype("u2")), COLOR),
    "12-bit colour.jp2": (opencv((COLOR * 4095).astype("u2")), COLOR),
    "12-bit colour with alpha.png": (opencv(np.dstack([COLOR * 4095, GREY * 0 + 65535]).astype("u2")), COLOR),
    "thermal.png": (opencv((29000 + GREY * 300).astype("u2")), GREY),
    "thermal.pgm": (opencv((7000 + GREY * 1000).astype("u2")), GREY),
    "thermal with a black border.tif": (tiff(marked(7000 + GREY * 1000, 0).astype("u2")), GREY),
    "big-endian.tif": (tiff((7000 + GREY * 1000).astype("u2"), byteorder=">"), GREY),
    "white is zero.tif": (tiff((4000 - GREY * 1000).astype("u2"), photometric="miniswhite"), GREY),
    "hot pixel.png": (opencv(marked(GREY * 1000, 65535, 1).astype("u2")), GREY),
    "a little over 1.tif": (tiff(marked(GREY, 1.02, 1).astype("f4")), GREY),
    "no data.tif": (tiff(marked(GREY * 50, -9999).astype("f4")), GREY),
    "least float.tif": (tiff(marked(GREY * 50, np.finfo("f4").min).astype("f4")), GREY),
    "nan.tif": (tiff(marked(290 + GREY * 5, np.nan)), GREY),
    "tiny floats.tif": (tiff((GREY * 1e-7).astype("f4"), compression="lzw", predictor=True), GREY),
    "half.tif": (tiff(GREY.astype("f2")), GREY),
    "signed.tif": (tiff((GREY * 900 - 1000).astype("i2")), GREY),
    "signed bytes.tif": (tiff((GREY * 200 - 100).astype("i1")), GREY),
    "32-bit.tif": (tiff((3e9 + GREY * 500).astype("u4")), GREY),
    "float colour.tif": (tiff(RGB.astype("f4") * 0.2, photometric="rgb"), COLOR),
    "six bands.tif": (tiff(BANDS.astype("u2"), photometric="minisblack", planarconfig="contig"), COLOR),
    "six planes.tif": (tiff(BANDS.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"), COLOR),
    "near infrared.tif": (tiff((BANDS[..., :4] / 16).astype("u1"), photometric="rgb", extrasamples=[0]), COLOR),
    "two pages.tif": (tiff((np.stack([GREY, 1 - GREY]) * 1000).astype("u2"), photometric="minisblack"), GREY),
    "upside down.tif": (tiff((GREY[::-1, ::-1] * 1000).astype("u2"), extratags=[(274, "H", 1, 3)]), GREY),
    "turned.tif": (tiff(np.rot90(GREY * 1000).astype("u2"), extratags=[(274, "H", 1, 6)]), GREY),
}


@pytest.mark.parametrize("name", FILES)
def test_the_picture_comes_through(tmp_path, name):
    (write, expected), path = FILES[name], tmp_path / name
    write(path)
    assert read_header(str(path), verify=True)[:2] == (160, 128)
    for intensity in (None, measure_intensity([str(path)])):
        pixels = read_image(path, intensity)
        assert (pixels.shape, pixels.dtype) == ((128, 160, 3), np.uint8)
        assert np.abs(pixels - 255 * np.atleast_3d(expected))[6:].mean() < 12


def test_a_cut_off_deep_tiff_is_refused(tmp_path):
    FILES["six bands.tif"][0](path := tmp_path / "a.tif")
    path.write_bytes(path.read_bytes()[:5000])
    for read in (read_image, lambda path: read_header(str(path), verify=True)):
        with pytest.raises(InputError, match=r"a\.tif: .*damaged"):
            read(path)


def test_a_small_hot_object_stands_out_from_a_noisy_background():
    values = np.random.default_rng(0).normal(7000, 10, (200, 200)).astype("u2")
    values[50:54, 50:54] = 9000
    pixels = to_bgr(values, Intensity())
    assert pixels[50:54, 50:54].min() == 255 and 30 < pixels[100:].max() < 128


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("LA", "png"), ("P", "png"), ("RGBA", "tif")])
def test_ink_on_a_transparent_background(tmp_path, ink, paper, mode, suffix):
    values = np.full((20, 20, 4), (ink, ink, ink, 0), np.uint8)
    values[5:15, 5:15, 3] = 255
    Image.fromarray(values).convert(mode).save(path := tmp_path / f"a.{suffix}")
    with Image.open(path) as image:
        readings = read_image(path), pil_to_bgr(image, Intensity()), to_bgr(values, Intensity(backdrop=ink))
    for pixels in readings:
        assert pixels[[0, 10], [0, 10], 0].tolist() == [paper, ink]


def test_an_alpha_channel_of_zeros_hides_nothing():
    assert np.array_equal(to_bgr(np.dstack([photo(0), GREY.astype("u1") * 0]), Intensity()), photo(0))


def test_a_value_has_one_grey_in_all_images_of_a_data_set(tmp_path):
    album = Album(tmp_path)
    for number, (split, warmest) in enumerate([("train", 400), ("train", 1000), ("train", 700), ("val", 500)]):
        album.add(marked(7000 + GREY * warmest, 7200).astype("u2"), number, split, ".tif")
    dataset = load_dataset(tmp_path)
    greys = {int(read_image(record)[0, 0, 0]) for records in dataset.splits.values() for record in records}
    assert len(greys) == 1 and greys.pop() == pytest.approx(255 * 0.2, abs=8)
    stored = Intensity.from_state(json.loads(json.dumps(dataset.intensity.state())))
    assert stored == dataset.intensity
    assert np.ptp(to_bgr((30000 + GREY * 500).astype("u2"), stored)) > 200  # another camera's image is not blank
    assert np.array_equal(to_bgr(photo(0), stored), photo(0))


def test_images_whose_offsets_drift_apart_are_mapped_one_by_one(tmp_path):
    paths = [str(tmp_path / f"{offset}.png") for offset in (1000, 20000, 50000)]
    for path, offset in zip(paths, (1000, 20000, 50000), strict=True):
        cv2.imwrite(path, (offset + GREY * 200).astype("u2"))
    assert all(np.ptp(read_image(path, measure_intensity(paths))) > 200 for path in paths)


def test_format_1_sees_what_it_was_trained_on(tmp_path):
    thermal, deep = (7000 + GREY * 1000).astype("u2"), (COLOR * 4095).astype("u2")
    clear = np.dstack([photo(0), (GREY * 255).astype("u1")])
    for values, expected in ((thermal, np.atleast_3d(thermal * (255 / 16383))), (deep, deep >> 8), (clear, photo(0))):
        for suffix in ("png", "tif") if values is not clear else ("png",):
            cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), values)
            assert np.abs(read_image(path, Intensity.from_state(None)) - expected.round().astype(int)).max() == 0
