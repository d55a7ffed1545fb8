"""Photos and videos that are turned, mirrored, odd or damaged."""

import io
import json
import os
import struct
import subprocess

import av
import numpy as np
import pytest
from darknet import write_random_weights
from oracles import program
from PIL import Image, ImageOps
from systems import IS_WINDOWS

import ggml_cy as gg
from ggml_cy.cli import main
from ggml_cy.media.images import FORMATS
from ggml_cy.models.yolo import images
from ggml_cy.models.yolo.sources import frames_of_many, frames_of_one

EFFORT = int(os.environ.get("GGML_CY_TEST_EFFORT", 1))
PIXELS = np.random.default_rng(0).integers(256, size=(2, 3, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
SHARP_COLOURS = {"JPEG": {"subsampling": 0}, "WEBP": {"lossless": True}, "AVIF": {"subsampling": "4:4:4"}}
MATRICES = [matrix for x in (1, -1) for y in (1, -1) for matrix in [(x, 0, 0, y), (0, x, y, 0)]]


def saved(kind, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    Image.fromarray(PIXELS).save(data := io.BytesIO(), kind, **options)
    return data.getvalue()


def filmed(container_format, codec, pixel_format, n_frames=1, colorspace=None):
    with av.open(data := io.BytesIO(), "w", format=container_format) as container:
        stream = container.add_stream(codec, 25, width=48, height=32, pix_fmt=pixel_format)
        for _ in range(n_frames):
            frame = av.VideoFrame.from_ndarray(PIXELS).reformat(format=pixel_format)
            if colorspace:
                stream.codec_context.colorspace = frame.colorspace = colorspace
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return data.getvalue()


def assert_as_in_ffmpeg(path):
    command = [program("ffmpeg"), "-v", "error", "-i", path, "-frames:v", "1", "-c:v", "ppm", "-f", "image2pipe", "-"]
    expected = np.asarray(Image.open(io.BytesIO(subprocess.run(command, capture_output=True, check=True).stdout)))
    (frame,) = frames_of_one(path, 0)
    assert frame.picture.pixels.shape == expected.shape and frame.picture.size == expected.shape[1::-1]
    assert abs(frame.picture.pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photos_orientations_against_ffmpeg(tmp_path, orientation):
    (path := tmp_path / "a.jpg").write_bytes(saved("JPEG", orientation, subsampling=0))
    assert_as_in_ffmpeg(path)


@pytest.mark.parametrize("matrix", MATRICES)
def test_a_videos_orientations_against_ffmpeg(tmp_path, matrix):
    plain, turned = (struct.pack(">5i", *(65536 * n for n in (a, b, 0, c, d))) for a, b, c, d in [MATRICES[0], matrix])
    head, tail = filmed("mov", "png", "rgb24").split(b"tkhd")
    assert plain in tail
    (path := tmp_path / "a.mov").write_bytes(head + b"tkhd" + tail.replace(plain, turned, 1))
    assert_as_in_ffmpeg(path)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_orientations_in_each_format_whole_and_reduced(kind, monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 1000)
    monkeypatch.setattr(images, "REDUCED_SIDE", 24)
    for orientation in range(1, 9):
        data = saved(kind, orientation, **SHARP_COLOURS.get(kind, {}))
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
        for source in (lambda data=data: data, lambda data=data: Image.open(io.BytesIO(data))):
            np.testing.assert_array_equal(images.read_image(source()), expected)
            reduced = images.read_picture(source())
            assert reduced.size == expected.shape[1::-1] == ((48, 32) if orientation < 5 else (32, 48))
            assert abs(reduced.pixels.astype(int) - expected[1::2, 1::2]).mean() < 3


def test_a_tag_of_a_wrong_type_does_not_hide_the_orientation():
    tags = struct.pack("<HHI4s", 274, 3, 1, b"\6") + struct.pack("<HHI4s", 282, 2, 3, b"72")
    data = saved("JPEG", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4))
    np.testing.assert_array_equal(images.read_image(data), np.rot90(images.read_image(saved("JPEG")), -1))
    np.testing.assert_array_equal(images.read_image(saved("PNG", exif=b"no tags at all")), PIXELS)


@pytest.mark.filterwarnings("ignore")
def test_damage_at_random_stays_with_its_file():
    files = [saved(kind, 6) for kind in FORMATS]
    files += [filmed(name, "mpeg4", "yuv420p", 3) for name in ("mp4", "matroska", "avi", "mpegts")]
    random, n_failed = np.random.default_rng(0), 0
    for data in files * 10 * EFFORT:
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[random.integers(len(data), size=4)] = random.integers(256, size=4)
        *odd, last = frames_of_many([damaged.tobytes(), PIXELS], 0)
        assert last.picture.pixels is PIXELS and odd
        n_failed += any(frame.error for frame in odd)
    assert n_failed > 10


def test_odd_pictures_in_python_and_in_the_command(tmp_path, capsys):
    head, marker, rest = saved("AVIF").partition(b"mdat")
    files = {
        "damaged.avif": head + marker + bytes(len(rest)),
        "ycgco.mkv": filmed("matroska", "ffv1", "yuv420p", colorspace=8),
        "unknown codec.avi": filmed("avi", "mpeg4", "yuv420p").replace(b"FMP4", b"ZZZZ"),
        "empty.png": b"",
        "film.mov": filmed("mov", "png", "rgb24"),
        "good.png": saved("PNG"),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    weights, paths = write_random_weights(tmp_path / "a.weights"), [str(tmp_path / name) for name in files]
    (closed := Image.open(paths[-1])).close()
    results = gg.load(weights).detect([closed, PIXELS[..., 0], *paths])
    assert [found.error is None for found in results] == [False] * 6 + [True] * 2
    assert all(path in found.error for path, found in zip(paths[:4], results[2:], strict=False))

    assert main(["detect", str(weights), *paths, "--json", "-o", str(tmp_path / "out")]) == 1
    shown = capsys.readouterr()
    assert len(json.loads(shown.out)) == 6 and "5 of 6" in shown.err and os.listdir(tmp_path / "out") == ["good.png"]


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no pipes in folders")
def test_a_pipe_in_a_folder_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "a.png")
    os.symlink("nothing", tmp_path / "b.png")
    assert [frame.source for frame in frames_of_many([tmp_path], 0) if frame.error] == [str(tmp_path / "b.png")]
