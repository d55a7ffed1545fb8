import itertools
import re

import pytest
from speech import STORY

import ggml_cy as gg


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
