"""YOLOv3-tiny, against OpenCV's Darknet reader and the detections that ggml publishes."""

import io
import json
import struct

import av
import numpy as np
import pytest
from darknet import CONFIG, write_random_weights
from oracles import data_file, need
from PIL import Image
from support import EXAMPLES, nmse, python, run

import ggml_cy as gg
from ggml_cy.models.yolo import images
from ggml_cy.models.yolo.detector import without_overlaps
from ggml_cy.models.yolo.images import letterbox, read_image

ON_DOG = [("bicycle", 0.59), ("car", 0.52), ("car", 0.62), ("dog", 0.57), ("truck", 0.56)]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_random_weights(tmp_path_factory.mktemp("yolo") / "random.weights")


@pytest.fixture(scope="module")
def photo():
    coarse = np.random.default_rng(0).integers(256, size=(9, 13, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((208, 144), Image.Resampling.BICUBIC)


def opencv_outputs(config, weights, pixels, layers):
    network = need("cv2").dnn.readNetFromDarknet(np.frombuffer(config.encode(), np.uint8), np.fromfile(weights, "u1"))
    network.setInput(letterbox(pixels, 416)[0].transpose(2, 0, 1)[None].copy())
    return network.forward(layers)


def test_raw_outputs_on_random_weights(weights, photo):
    expected = opencv_outputs(CONFIG, weights, np.asarray(photo), ["conv_15", "conv_22"])
    for actual, wanted in zip(gg.load(weights).raw_outputs(photo), expected, strict=True):
        assert nmse(actual, wanted) < 1e-9


def test_boxes_on_random_weights(weights, photo):
    pixels = np.asarray(photo.resize((416, 416)))
    rows = np.vstack(opencv_outputs(CONFIG, weights, pixels, ["yolo_16", "yolo_23"]))  # x, y, w, h, object, classes
    boxes = (np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) * 416).clip(0, 416)
    threshold = np.sort(rows[:, 5:], None)[-201:-199].mean()
    cells, classes = (rows[:, 5:] > threshold).nonzero()
    expected = sorted(zip(rows[cells, 5 + classes], classes, *boxes[cells].T, strict=True), reverse=True)
    found = gg.load(weights).detect(pixels, threshold, iou=1)
    np.testing.assert_allclose([(one.score, one.class_id, *one.box) for one in found], expected, atol=0.02)


def test_suppression():
    random = np.random.default_rng(0)
    corners, sizes, scores = random.random((300, 2)) * 100, random.random((300, 2)) * 60, random.random(300)
    expected = need("cv2").dnn.NMSBoxes(np.hstack([corners, sizes]), scores, 0.3, 0.45)
    assert without_overlaps(np.hstack([corners, corners + sizes]), scores, 0.3, 0.45) == list(expected)


def test_letterbox(photo):
    torch = need("torch")
    planes = torch.tensor(np.array(photo)).permute(2, 0, 1)[None] / 255
    expected = np.full((416, 416, 3), 0.5)
    resized = torch.nn.functional.interpolate(planes, (288, 416), mode="bilinear", align_corners=True)
    expected[64:352] = resized[0].permute(1, 2, 0)
    np.testing.assert_allclose(letterbox(np.asarray(photo), 416)[0], expected, atol=1e-5)


@pytest.mark.parametrize("converted", [False, True])
def test_the_dog(converted, tmp_path):
    path, dog = data_file("yolov3-tiny.weights"), data_file("dog.jpg")
    if converted:
        gg.convert(path, path := tmp_path / "yolo.gguf")
    model = gg.load(path)
    labels, scores = zip(*sorted((one.label, one.score) for one in model.detect(dog)), strict=True)
    assert list(labels) == [label for label, _ in ON_DOG]
    np.testing.assert_allclose(scores, [score for _, score in ON_DOG], atol=0.02)
    assert list(model.labels) == data_file("coco.names").read_text().splitlines()


def test_raw_outputs_on_the_real_weights():
    path, pixels = data_file("yolov3-tiny.weights"), read_image(data_file("dog.jpg"))
    expected = opencv_outputs(data_file("yolov3-tiny.cfg").read_text(), path, pixels, ["conv_15", "conv_22"])
    for actual, wanted in zip(gg.load(path).raw_outputs(pixels), expected, strict=True):
        print("NMSE", nmse(actual, wanted))
        assert nmse(actual, wanted) < 1e-9


def test_the_gguf_layout(weights, photo, tmp_path):
    gg.convert(weights, tmp_path / "yolo.gguf")
    tensors = {one.name: one for one in need("gguf").GGUFReader(tmp_path / "yolo.gguf").tensors}
    assert len(tensors) == 11 * 5 + 2 * 2
    assert (tensors["l0_weights"].shape.tolist(), tensors["l0_weights"].tensor_type.name) == ([3, 3, 3, 16], "F16")
    assert (tensors["l9_biases"].shape.tolist(), tensors["l9_biases"].tensor_type.name) == ([1, 1, 255, 1], "F32")
    assert nmse(gg.load(tmp_path / "yolo.gguf").raw_outputs(photo)[0], gg.load(weights).raw_outputs(photo)[0]) < 1e-5


def test_photos_as_people_have_them(photo, tmp_path):
    def reread(image, name, **options):
        image.save(tmp_path / name, **options)
        return read_image(tmp_path / name).astype(int)

    pixels, grey, turned = np.asarray(photo), photo.convert("L"), Image.Exif()
    turned[0x0112] = 6
    assert (reread(photo.rotate(90, expand=True), "turned.png", exif=turned) == pixels).all()
    assert abs(reread(photo.rotate(90, expand=True), "turned.jpg", exif=turned, quality=98) - pixels).mean() < 3
    assert abs(reread(photo.convert("CMYK"), "print.jpg", quality=98) - pixels).mean() < 3
    assert abs(reread(photo.quantize(), "palette.gif") - pixels).mean() < 12
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for image, name in [(grey, "grey.png"), (grey.convert("LA"), "la.png"), (deep, "deep.png"), (deep, "deep.tif")]:
        assert (reread(image, name) == np.asarray(grey)[..., None]).all()
    clear = photo.convert("RGBA")
    assert (reread(clear, "alpha.png") == pixels).all()
    clear.putalpha(0)
    assert (reread(clear, "clear.png") == 255).all()


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (9000, 2), (1, 5000)])
def test_boxes_stay_inside_odd_sizes(weights, photo, size):
    found = gg.load(weights).detect(photo.resize(size), 0.03)
    assert found
    for x0, y0, x1, y1 in (one.box for one in found):
        assert 0 <= x0 < x1 <= size[0] and 0 <= y0 < y1 <= size[1]


def test_mistakes(weights, photo, tmp_path):
    model = gg.load(weights)
    photo.save(tmp_path / "whole.jpg")
    (tmp_path / "half.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:2000])
    (tmp_path / "huge.bmp").write_bytes(b"BM" + struct.pack("<4IiiHH", 0, 0, 54, 40, 30000, 30000, 1, 24) + bytes(24))
    for image, error, message in [
        (tmp_path / "none.jpg", gg.MissingFileError, "none.jpg"),
        (tmp_path / "half.jpg", gg.FormatError, "incomplete"),
        (tmp_path / "huge.bmp", gg.ArgumentError, "limit"),
        (weights, gg.FormatError, "not an image"),
        (np.zeros((9, 9, 3)), gg.DTypeError, "uint8"),
        (np.zeros((3, 9, 9), np.uint8), gg.ShapeError, "height, width, 3"),
        (None, gg.DTypeError, "NoneType"),
    ]:
        with pytest.raises(error, match=message):
            model.detect(image)
    with pytest.raises(gg.ArgumentError, match="threshold"):
        model.detect(photo, 50)
    for content, message in [(weights.read_bytes()[:-4], "incomplete"), (b"<!DOCTYPE html>", "HTML")]:
        (tmp_path / "bad.weights").write_bytes(content)
        with pytest.raises(gg.FormatError, match=message):
            gg.load(tmp_path / "bad.weights")


def test_lists_folders_and_bytes(weights, photo, tmp_path, caplog):
    model = gg.load(weights)
    for name in ("b.PNG", ".hidden.png"):
        photo.save(tmp_path / name)
    (tmp_path / "a.jpg").write_bytes(b"\xff\xd8\xff broken")
    (tmp_path / "notes.txt").write_text("no photo")
    expected, data = model.detect(photo), (tmp_path / "b.PNG").read_bytes()
    assert model.detect(data) == expected != [] == model.detect([])
    assert model.detect([data, io.BytesIO(data), photo, np.asarray(photo)]) == [expected] * 4

    damaged, whole = model.detect(tmp_path)
    assert (damaged, whole, whole.source, whole.error) == ([], expected, str(tmp_path / "b.PNG"), None)
    assert "a.jpg" in damaged.error and damaged.error in caplog.text
    done = run("detect", weights, tmp_path, "--json")
    damaged, whole = json.loads(done.stdout)
    assert done.returncode == 1 and "a.jpg" in done.stderr and "a.jpg" in damaged["error"]
    assert len(whole["detections"]) == len(expected)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_without_its_end_marker(photo, progressive):
    photo.save(file := io.BytesIO(), "JPEG", progressive=progressive)
    data = file.getvalue()
    np.testing.assert_array_equal(read_image(data[:-2]), read_image(data))
    for length in (len(data) - 20, len(data) // 2):
        with pytest.raises(gg.FormatError, match="incomplete"):
            read_image(data[:length])


def test_video(weights, photo, tmp_path):
    frames = [np.roll(np.asarray(photo), 30 * i, 1) for i in range(5)]
    with av.open(tmp_path / "a.mov", "w") as container:
        stream = container.add_stream("png", rate=2)
        stream.width, stream.height, stream.pix_fmt = *photo.size, "rgb24"
        for frame in [*map(av.VideoFrame.from_ndarray, frames), None]:
            container.mux(stream.encode(frame))
    model, data = gg.load(weights), (tmp_path / "a.mov").read_bytes()
    assert model.detect(tmp_path / "a.mov") == model.detect(frames)
    assert [found.time for found in model.stream(data, every=1)] == [0, 1, 2]

    # A phone that is held upright stores its pictures sideways, with this matrix to turn them clockwise.
    plain, turned = (struct.pack(">5i", *(65536 * n for n in row)) for row in [(1, 0, 0, 0, 1), (0, 1, 0, -1, 0)])
    head, tail = data.split(b"tkhd")
    (first,) = model.detect(head + b"tkhd" + tail.replace(plain, turned, 1), every=9)
    assert first == model.detect(np.rot90(frames[0], -1))


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_huge_photo_is_reduced(photo, tmp_path, monkeypatch, name, orientation):
    monkeypatch.setattr(images, "MOST_PIXELS", 100_000)
    monkeypatch.setattr(images, "REDUCED_SIDE", 200)
    tags = Image.Exif()
    tags[0x0112] = orientation
    photo.resize((832, 576)).save(tmp_path / name, exif=tags)
    whole, picture = read_image(tmp_path / name), images.read_picture(tmp_path / name)
    assert picture.size == whole.shape[1::-1] == ((832, 576) if orientation == 1 else (576, 832))
    assert abs(picture.pixels.astype(int) - whole[2::4, 2::4]).mean() < 3


def test_the_command_and_the_example(weights, photo, tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.jpg"]
    for image in paths:
        photo.save(image)
    expected = gg.load(weights).detect(paths[0])
    first, _ = json.loads(run("detect", weights, *paths, "--json", "-o", tmp_path / "out", check=True).stdout)
    assert [one["label"] for one in first["detections"]] == [one.label for one in expected] != []
    assert (read_image(tmp_path / "out" / "a.png") != np.asarray(photo)).any()
    assert run("detect", weights, paths[0], "--threshold", 1).stdout.endswith("a.png: nothing found\n")
    assert run("detect", weights, paths[0], "-o", paths[0]).returncode == 1
    assert (read_image(paths[0]) == np.asarray(photo)).all()
    assert "an object detector" in run("generate", weights, "Hello").stderr
    assert python(EXAMPLES / "detect_objects.py", weights, paths[0], check=True).stdout.startswith(expected[0].label)


def test_the_network_owns_every_weight(weights):
    sizes = {name: tensor.size for name, tensor in gg.load(weights)._network.parameters().items()}
    assert 4 * sum(sizes.values()) + 20 == weights.stat().st_size
    assert sizes["layers.12.bias"] == 255
