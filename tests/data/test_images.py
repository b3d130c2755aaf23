import pickle

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from multiscaledet.data.images import read_header, read_image
from multiscaledet.errors import InputError

RGB = np.repeat(np.array([[[200, 30, 60], [20, 180, 240]]], np.uint8), 32, axis=1).repeat(48, axis=0)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *[("RGB", suffix) for suffix in ("jpg", "png", "bmp", "tif", "webp", "ppm", "gif")],
        *[
            ("L", "jpg"),
            ("CMYK", "jpg"),
            ("CMYK", "tif"),
            ("RGBA", "png"),
            ("RGBA", "webp"),
            ("LA", "png"),
            ("P", "png"),
        ],
    ],
)
def test_formats_and_modes(tmp_path, mode, suffix):
    path = tmp_path / f"données 猫.{suffix}"
    Image.fromarray(RGB).convert(mode, palette=Image.Palette.ADAPTIVE).save(path, quality=95)
    expected = np.array([[84] * 3, [139] * 3]) if mode.startswith("L") else RGB[0, [0, -1], ::-1]
    pixels = read_image(path)
    assert (pixels.shape, pixels.dtype) == ((48, 64, 3), np.uint8)
    assert pixels[0, [0, -1]] == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"),
    [(65535, "u2", "png"), (4095, "u2", "png"), (255, "u2", "png"), (1023, "u2", "tif"), (1, "f4", "tif")],
)
def test_deep_grey_images_keep_their_brightness(tmp_path, white, dtype, suffix):
    Image.fromarray((np.array([[60, 190]]) * white / 255).astype(dtype)).save(tmp_path / f"a.{suffix}")
    assert read_image(tmp_path / f"a.{suffix}")[0, :, 0] == pytest.approx([60, 190], abs=1)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_16_bit_colour(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"a.{suffix}"), RGB.astype(np.uint16) * 257)
    assert (read_image(tmp_path / f"a.{suffix}") == RGB).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_turns_match_pillow(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x112] = orientation
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 16), np.uint8)).convert("RGB").save(path, exif=exif)
    with Image.open(path) as image:
        expected = np.asarray(ImageOps.exif_transpose(image))[:, :, ::-1]
    assert read_image(path) == pytest.approx(expected, abs=1)
    width, height, turn = read_header(str(path), verify=False)
    assert ((width, height) if turn >= 5 else (height, width)) == expected.shape[:2]


def test_the_content_counts_and_not_the_name_or_a_trailer(files):
    files.picture().save(files.root / "a.jpg", "PNG")
    files.write({"b.jpg": files.jpeg() + b"a phone's video"})
    for name in ("a.jpg", "b.jpg"):
        assert read_image(files.root / name)[0, [0, -1], 0] == pytest.approx([60, 190], abs=2)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif", "webp"])
@pytest.mark.parametrize("share", [0, 0.05, 0.7])
def test_a_cut_off_file_is_refused(tmp_path, suffix, share):
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    for read in (read_image, lambda path: read_header(str(path), verify=True)):
        with pytest.raises(InputError, match=rf"a\.{suffix}: .*damaged"):
            read(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [13_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    (tmp_path / "a.pgm").write_text(f"P5 {side} {side} 255\n")
    with pytest.raises(InputError, match="limit of 160,000,000 pixels"):
        read_image(tmp_path / "a.pgm")


def test_the_error_can_cross_processes(tmp_path):
    with pytest.raises(InputError, match=r"a\.jpg: No such file") as error:
        read_image(tmp_path / "a.jpg")
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)
    assert str(type(error.value)("as a DataLoader rebuilds it")) == "as a DataLoader rebuilds it"
