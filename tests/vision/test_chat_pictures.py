"""From a caller's pictures to a prompt, on a tiny model."""

import asyncio
import base64
import gc
import io
import struct
import weakref
import zlib

import numpy as np
import pytest
from oracles import need
from PIL import Image
from tiny_models import TOOL_TEMPLATE
from tiny_vision import picture, question, their_tokenizer, write_smolvlm

import ggml_cy as gg
from ggml_cy.media.images import read_image
from ggml_cy.models.language import pictures

A, B = picture(20, 30), picture(20, 30, seed=1)
GREEDY = {"max_tokens": 4, "temperature": 0, "logprobs": 0, "ignore_eos": True}
SMOLVLM_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}:{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}<end_of_utterance>\n{% endfor %}assistant:"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_smolvlm(tmp_path_factory.mktemp("pictures") / "model")


@pytest.fixture
def model(folder):
    with gg.load(folder, n_threads=1) as model:
        yield model


@pytest.fixture
def decoded(monkeypatch):
    """Weak references to the pixels of each file that has been decoded."""
    seen, decode = [], pictures._decoded

    def noting(data, name):
        pixels = decode(data, name)
        seen.append(weakref.ref(pixels))
        return pixels

    monkeypatch.setattr(pictures, "_decoded", noting)
    return seen


def saved(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def asking(part):
    return [{"role": "user", "content": [part, {"type": "text", "text": "What?"}]}]


def logprobs(result):
    return [one.logprob for one in result.logprobs]


def claiming_size(width, height):
    """A PNG with no pixels after its header, so it fails in another way if it is decoded."""
    data = saved(A)
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:45]


def test_every_way_to_give_a_picture(model, tmp_path):
    data, url = saved(A), data_url(saved(A))
    (path := tmp_path / "a b.png").write_bytes(data)
    turned = Image.Exif()
    turned[0x0112] = 6
    head, letters = url.split(",")
    loose = letters.rstrip("=").replace("+", "-").replace("/", "_")
    sources = [str(path), path, data, bytearray(data), Image.fromarray(A), np.asfortranarray(A), url]
    sources += [saved(np.rot90(A), exif=turned), *[io.BytesIO(data)] * 2, f"{head},{loose[:70]}\r\n{loose[70:]}\n"]
    parts = [{"type": "image", "image": source} for source in sources]
    parts += [{"type": "image", "path": str(path)}, {"type": "image", "url": url}]
    parts += [
        {"type": "image_url", "image_url": {"url": url, "detail": "auto"}},
        {"type": "image_url", "image_url": url},
    ]
    expected = model.chat([question(A, "What?")], **GREEDY)
    for part in parts:
        result = model.chat(asking(part), **GREEDY)
        assert logprobs(result) == logprobs(expected) and result.n_cached_tokens == result.n_prompt_tokens - 1
    assert logprobs(model.chat([question(B, "What?")], **GREEDY)) != logprobs(expected)


def test_the_same_bytes_in_another_shape_are_another_picture(model):
    pixels = picture(20, 21)
    model.chat([question(pixels)], **GREEDY)
    other = model.chat([question(pixels.reshape(21, 20, 3))], **GREEDY)
    assert other.n_cached_tokens <= model.chat_ids([question(pixels)]).index(model.tokenizer.special_tokens["<image>"])


def test_every_kind_of_call(model):
    messages = [question("This", A, "or", saved(B))]
    expected, other = model.chat(messages, **GREEDY), model.chat([question(B)], **GREEDY)
    assert expected.n_prompt_tokens == len(model.chat_ids(messages))

    async def ask():
        stream = model.astream_chat(messages, **GREEDY)
        async for _ in stream:
            pass
        return stream.result, await model.achat(messages, **GREEDY)

    model.reset()
    listed = model.chat([messages, [question(B)]], **GREEDY)
    model.reset()
    list(stream := model.stream_chat(messages, **GREEDY))
    model.reset()
    for result in (listed[0], stream.result, *asyncio.run(ask())):
        assert logprobs(result) == logprobs(expected)
    assert logprobs(listed[1]) == logprobs(other)

    (token,) = model.tokenizer.encode("a", add_special=False)
    every = model.chat(messages, max_tokens=1, logprobs=model.vocab_size).logprobs[0].top
    model.reset()
    assert model.score(messages, ["a"]) == pytest.approx([every[token]], abs=1e-5)
    assert model.chat(messages, schema={"enum": [10, 20]}).parsed in (10, 20)


def test_a_picture_in_a_tools_result(tmp_path):
    parts = "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    parts += "{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}{% endif %}"
    assert "{{ m.content }}" in TOOL_TEMPLATE
    model = gg.load(write_smolvlm(tmp_path / "model", TOOL_TEMPLATE.replace("{{ m.content }}", parts)), n_threads=1)
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": {}}}
    start = [question("Look"), {"role": "assistant", "tool_calls": [call]}]
    turns = [[*start, question(pixels) | {"role": "tool", "tool_call_id": "1"}] for pixels in (A, B)]
    one, other = model.chat(turns, tools=[{"name": "look"}], **GREEDY)
    assert logprobs(one) != logprobs(other)


def test_the_ids_are_those_of_transformers_processor(tmp_path):
    transformers = need("transformers")
    folder = write_smolvlm(tmp_path / "model", SMOLVLM_TEMPLATE)
    image_processor = transformers.Idefics3ImageProcessorPil.from_pretrained(folder)
    processor = transformers.Idefics3Processor(image_processor, their_tokenizer(folder), image_seq_len=4)
    answer = {"role": "assistant", "content": [{"type": "text", "text": "Yes"}]}
    shown = [A, picture(50, 7), picture(3, 3)]
    messages = [question(shown[0], "\nOne?"), answer, question("Two\n", shown[1], shown[2])]
    text = processor.apply_chat_template(messages, chat_template=SMOLVLM_TEMPLATE)
    expected = processor(text=text, images=[[*map(Image.fromarray, shown)]])["input_ids"][0]
    assert gg.load(folder, n_threads=1).chat_ids(messages) == list(expected)


def test_max_image_tokens(model):
    filler = model.tokenizer.special_tokens["<image>"]
    messages = [question(saved(A))]
    counts = [model.chat_ids(messages, max_image_tokens=bound).count(filler) for bound in (None, 20, 19, 4, None)]
    assert counts == [20, 20, 4, 4, 20]
    small = model.chat(messages, max_image_tokens=4, **GREEDY)
    assert small.n_prompt_tokens == len(model.chat_ids(messages, max_image_tokens=4))
    assert model.score(messages, ["a"], max_image_tokens=4) != model.score(messages, ["a"])
    with pytest.raises(gg.ArgumentError, match=r"messages\[0\].content\[0\]: max_image_tokens is 3"):
        model.chat(messages, max_image_tokens=3)
    for bad in (0, "4"):
        with pytest.raises(gg.Error, match="max_image_tokens must be"):
            model.chat([question("Hi")], max_image_tokens=bad)


@pytest.mark.parametrize(
    ("part", "kind", "message"),
    [
        ({"image": "absent.png"}, FileNotFoundError, "cannot read absent.png"),
        ({"image": "."}, gg.FileError, "cannot read"),
        ({"image": b""}, gg.FormatError, "not an image"),
        ({"image": b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n"}, gg.FormatError, "not an image"),
        ({"image": saved(A)[:900]}, gg.FormatError, "damaged or incomplete"),
        ({"image": claiming_size(9000, 9000)}, gg.ArgumentError, "9000 x 9000 pixels, which is over the limit"),
        ({"image": claiming_size(10**6, 10**6)}, gg.ArgumentError, "over the limit of 67108864 pixels"),
        ({"image": np.broadcast_to(A[:1, :1], (9000, 9000, 3))}, gg.ArgumentError, "over the limit"),
        ({"image": A / 255}, gg.DTypeError, "uint8"),
        ({"image": A[:0]}, gg.ShapeError, "height, width, 3"),
        ({"image": 5}, gg.DTypeError, "got int"),
        ({"image": io.StringIO()}, gg.DTypeError, "binary mode"),
        ({}, gg.DTypeError, "must have one picture"),
        ({"image": A, "path": "a.png"}, gg.DTypeError, "must have one picture"),
        ({"image": "https://example.test/a.png"}, gg.UnsupportedError, "nothing is fetched"),
        ({"url": "a.png"}, gg.UnsupportedError, "must be a data: URL"),
        ({"type": "image_url", "image_url": {"url": "a.png"}}, gg.UnsupportedError, "must be a data: URL"),
        ({"type": "image_url", "image_url": {}}, gg.DTypeError, "url must be text"),
        ({"image": "data:image/png,abc"}, gg.FormatError, "must start like"),
        ({"image": "data:image/png;base64,é"}, gg.FormatError, "not valid base64"),
        ({"image": "data:image/png;base64,a%2Bc"}, gg.FormatError, "not valid base64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_picture_is_named(model, part, kind, message):
    good = [question(A)]
    bad = [*good, {"role": "assistant", "content": "Yes"}, question("And")]
    bad[2]["content"].append({"type": "image"} | part)
    with pytest.raises(kind, match=rf"^conversation 1: messages\[2\].content\[1\].*{message}"):
        model.chat([good, bad])


def test_a_huge_file_is_not_read_to_its_end(model, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_FILE_BYTES", 100)
    with pytest.raises(gg.ArgumentError, match="over the limit of 100 bytes"):
        model.chat([question(file := io.BytesIO(saved(A)))])
    assert file.tell() == 101


def test_pictures_that_would_be_passed_over(model, tiny_gguf):
    with pytest.raises(gg.UnsupportedError, match=r"messages\[0\].content\[1\] .* takes no pictures: .*mmproj"):
        gg.load(tiny_gguf).chat([question("Hi", A)])
    with pytest.raises(gg.UnsupportedError, match=r"messages\[0\].images is not supported"):
        model.chat([{"role": "user", "content": "Hi", "images": ["a.png"]}])
    assert model.chat_ids([{"role": "user", "content": "Hi", "images": []}]) == model.chat_ids([question("Hi")])


def test_a_network_that_would_ignore_pictures(model, monkeypatch):
    monkeypatch.setattr(type(model._engine.network), "takes_pictures", False)
    with pytest.raises(gg.UnsupportedError, match="architecture llama takes no pictures"):
        model.stream_chat([question(A)])


@pytest.mark.parametrize("form", [bytes, data_url])
def test_a_conversation_decodes_each_file_once(model, decoded, form):
    messages = []
    for turn in range(4):
        messages += asking({"type": "image", "image": form(saved(picture(9, 9, turn)))})
        result = model.chat(messages, **GREEDY)
        messages.append({"role": "assistant", "content": "Yes"})
    gc.collect()
    assert [pixels() for pixels in decoded] == [None] * 4
    model.reset()  # now the rows are needed again
    assert logprobs(model.chat(messages[:-1], **GREEDY)) == logprobs(result) and len(decoded) == 8


def test_a_long_list_holds_few_pixels(model, decoded, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_HELD_BYTES", 2 * A.nbytes)
    shown = [picture(20, 30, seed) for seed in range(5)]
    streams = [model.stream_chat([question(saved(pixels))], **GREEDY) for pixels in shown]
    gc.collect()
    assert [pixels() is not None for pixels in decoded] == [True, True, False, False, False]
    for stream in streams:
        list(stream)
    gc.collect()
    assert [pixels() for pixels in decoded] == [None] * 8
    model.reset()
    for stream, pixels in zip(streams, shown, strict=True):
        assert logprobs(stream.result) == logprobs(model.chat([question(pixels)], **GREEDY))


def test_a_picture_is_taken_as_it_is_at_the_call(model, tmp_path):
    expected = [logprobs(model.chat([question(pixels)], **GREEDY)) for pixels in (A, B)]
    model.reset()
    buffer, path = A.copy(), tmp_path / "frame.png"
    path.write_bytes(saved(A))
    for source in (buffer, path):
        stream = model.stream_chat([question(source)], **GREEDY)
        if source is buffer:
            buffer[:] = B
        else:
            path.write_bytes(saved(B))
        list(stream)
        assert [logprobs(stream.result), logprobs(model.chat([question(source)], **GREEDY))] == expected
        model.reset()


def test_too_many_pictures_are_refused_before_any_is_encoded(model, decoded, monkeypatch):
    monkeypatch.setattr(type(model._encoder), "_encode", lambda *_: pytest.fail("a picture was encoded"))
    with pytest.raises(gg.ArgumentError, match="too long for the context"):
        model.chat([question(*(saved(picture(9, 9, seed)) for seed in range(100)))])
    assert len(decoded) < 700 / 20


@pytest.mark.parametrize(
    ("mode", "kind"), [("1", "PNG"), ("L", "JPEG"), ("P", "GIF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"), ("RGB", "WEBP")]
)
def test_colours_and_orientation_as_in_transformers(tmp_path, mode, kind):
    turned = Image.Exif()
    turned[0x0112] = 8
    data = saved(Image.fromarray(A).convert(mode), kind, exif=turned)
    (path := tmp_path / "picture").write_bytes(data)
    # Given a path, Pillow maps a TIFF, and scrambles one that is turned.
    expected = need("transformers.image_utils").load_image(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(read_image(path), np.asarray(expected))


def test_transparency_is_white_and_sixteen_bits_are_scaled():
    alpha = B[..., :1]
    expected = A * (alpha / 255) + (255 - alpha)
    assert abs(read_image(saved(np.dstack([A, alpha]))) - expected).max() <= 1
    palette = Image.fromarray(np.eye(4, dtype=np.uint8)).convert("P")
    assert read_image(saved(palette, transparency=0))[0, :2].tolist() == [[1] * 3, [255] * 3]
    for kind in ("PNG", "TIFF", "PPM"):
        np.testing.assert_array_equal(read_image(saved(A[..., 0].astype(np.uint16) * 257, kind)), A[..., [0, 0, 0]])
