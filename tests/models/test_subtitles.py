import itertools
import random
import re

import pytest
from speech import STORY

import ggml_cy as gg
from ggml_cy.models.whisper.alignment import word_spans


def test_subtitles():
    segments = [gg.Segment(0, 1.5, "One\n\n<b>two</b> --> &", []), gg.Segment(3599.9996, 3723.04, "Three", [])]
    transcript = gg.Transcript("", segments, "en")
    assert transcript.to_srt() == (
        "1\n00:00:00,000 --> 00:00:01,500\nOne <b>two</b> → &\n\n2\n01:00:00,000 --> 01:02:03,040\nThree\n\n"
    )
    assert transcript.to_vtt() == (
        "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nOne &lt;b&gt;two&lt;/b&gt; --&gt; &amp;\n\n"
        "01:00:00.000 --> 01:02:03.040\nThree\n\n"
    )


def cues_in(subtitles):
    cues = []
    for block in subtitles.strip().split("\n\n"):
        _, times, *lines = block.split("\n")
        start, end = (int(m) * 60 + int(s) + int(ms) / 1000 for m, s, ms in re.findall(r":(\d+):(\d+),(\d+)", times))
        cues.append((start, end, lines))
    return cues


@pytest.mark.parametrize("text", [STORY[:41], STORY[:43], STORY[:85], STORY[:400], "語" * 100, "a " + "b" * 99 + " c"])
def test_wrapping(text):
    cues = cues_in(gg.Transcript("", [gg.Segment(3, 23, text, [])], "en").to_srt(line_length=42))
    lines = [line for *_, own in cues for line in own]
    assert max(map(len, lines)) <= 42 and max(len(own) for *_, own in cues) <= 2
    assert "".join("".join(lines).split()) == "".join(text.split())
    assert (cues[0][0], cues[-1][1]) == (3, 23)
    assert all(one[0] < one[1] == following[0] for one, following in itertools.pairwise(cues))
    if text in STORY:
        assert " ".join(lines) == text.strip() and min(map(len, lines)) > 9


def test_words_time_the_cues():
    words = [gg.Word(text, start, start + 0.5, 1) for text, start in [("One,", 0), ("two", 1), ("three", 7), ("4", 9)]]
    transcript = gg.Transcript("", [gg.Segment(0, 9.5, "One, two three 4", [], tuple(words))], "en")
    assert cues_in(transcript.to_srt(line_length=8, max_lines=1)) == [(0, 1.5, ["One, two"]), (7, 9.5, ["three 4"])]


# Each is one letter to a reader: Thai, Lao, Devanagari, Tamil, decomposed Hangul and Latin, and emoji.
LETTERS = [
    "พี่",
    "น้ำ",
    "เก่",
    "ເດັ",
    "क्षि",
    "கொ",
    "\u1112\u1161\u11ab",
    "e\u0301\u0323",
    "👩\u200d👩\u200d👧",
    "🇫🇷",
    "👍🏽",
    "-\u0301",
]


@pytest.mark.parametrize("line_length", [1, 2, 5, 7, 16, 42])
def test_a_letter_is_never_split(line_length):
    letters = random.Random(line_length).choices([*LETTERS, "a", "-", " "], k=300)
    text = "".join(letters)
    cues = cues_in(gg.Transcript("", [gg.Segment(0, 50, text, [])], "th").to_srt(line_length=line_length))
    lines = [line for *_, own in cues for line in own]
    assert all(len(line) <= line_length or line in LETTERS for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    ends = set(itertools.accumulate(len(letter.strip()) for letter in letters))
    assert set(itertools.accumulate(len(line.replace(" ", "")) for line in lines)) <= ends


@pytest.mark.parametrize("line_length", [None, 42])
def test_nor_between_segments(line_length):
    segments = [gg.Segment(i, i + 1, text, []) for i, text in enumerate(["พ", "ี", "่น", "้ำใจ"])]
    cues = cues_in(gg.Transcript("", segments, "th").to_srt(line_length=line_length))
    assert [lines for *_, lines in cues] == [["พี่"], ["น้ำ"], ["ใจ"]]


def test_nor_between_timed_words():
    spans = word_spans([letter.encode() for letter in "พี่น้ำก"], has_spaces=False)
    assert [tokens for tokens, _ in spans] == [range(3), range(3, 6), range(6, 7)]


def test_a_line_may_end_after_a_hyphen():
    transcript = gg.Transcript("", [gg.Segment(0, 1, "a well-known fact", [])], "en")
    assert cues_in(transcript.to_srt(line_length=10))[0][2] == ["a well-", "known fact"]
