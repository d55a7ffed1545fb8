"""Whisper base with five beams, beside faster-whisper: word error and speed on ten minutes of synthetic speech.

As a program, it compares the word error with and without the detector of speech, and times `listen`.
"""

import re
import time

import files
import numpy as np
from oracles import data_file
from runners import THREADS, timed
from speech import RATE, STORY, VOICE, read_aloud

VOICES = [VOICE, "en/en_US/john/medium/en_US-john-medium.onnx", "en/en_GB/cori/high/en_GB-cori-high.onnx"]
NOISE_DECIBELS = 10  # below the speech
TEXTS = [
    STORY,
    "Good afternoon, and thank you all for joining at such short notice. Before we look at the budget, I want to say "
    "a word about the delivery that went missing on Friday. It turned up this morning in the wrong warehouse, and "
    "nothing was damaged. Has anyone spoken to the customer yet? If not, I will call her as soon as we finish here. "
    "The second item is the new schedule, which several of you have complained about. I understand why, because "
    "nobody enjoys starting before dawn in the winter. However, the trucks cannot enter the city after the morning "
    "rush begins, so our choices are limited. We could hire another driver, or we could ask the shops to accept goods "
    "in the evening. Both ideas cost money, and neither is perfect. Please think it over and send me your opinion by "
    "the end of the week. Finally, the kitchen on the top floor will be closed while the pipes are repaired. You may "
    "use the one downstairs, provided that you wash your own cups. Are there any questions? Then let us get back to "
    "work.",
    "A glacier begins as snow that survives the summer. Each year a fresh layer presses on the older ones, squeezing "
    "out the air until only dense blue ice remains. Under its own weight this ice starts to creep downhill, more "
    "quickly in the middle than along the edges, where friction holds it back. Stones frozen into its base scrape the "
    "rock beneath, and so a narrow gorge slowly becomes a broad valley with steep walls. When the climate warms, the "
    "front melts faster than new ice can arrive. The glacier then appears to retreat, although every part of it is "
    "still moving forward. It leaves behind ridges of gravel, scattered boulders and chains of small lakes. "
    "Geologists read these traces much as a historian reads old letters. By drilling deep cores, they can also "
    "recover tiny bubbles of ancient atmosphere. Those bubbles reveal how temperature and carbon have risen and "
    "fallen together. Millions of people depend on the water that mountain ice releases in dry seasons, which is why "
    "its loss matters far beyond the mountains themselves.",
    "Start by slicing the onions as thinly as you can. Melt a generous piece of butter in a heavy pan, add the onions "
    "with a pinch of salt, and turn the heat down low. Now comes the difficult part, which is to leave them alone. "
    "They need nearly an hour to become soft, sweet and deeply brown. Stir occasionally, and if they begin to stick, "
    "loosen them with a splash of water. Meanwhile, warm the stock in another pot with some thyme and a bay leaf. "
    "Sprinkle a spoonful of flour over the onions, cook it briefly, then pour in the wine and scrape the bottom "
    "clean. Add the stock gradually and let everything simmer. Taste it. Does it need pepper, or perhaps a drop of "
    "vinegar? Toast thick slices of yesterday's bread, rub them with garlic and float them on top. Cover them with "
    "grated cheese and put the bowls under the grill until they bubble. Warn your guests, because the soup stays "
    "dangerously hot for much longer than anyone expects.",
    "We left the harbor shortly after sunrise with a light wind behind us. My brother steered while I sorted the "
    "ropes and tried to remember what our uncle had taught us. By noon the coast had faded into a thin line, and the "
    "only sound was water slapping against the hull. Then the sky in the west turned the color of lead. Should we run "
    "for shelter, or stay out where there were no rocks to hit? We argued about it until the first gust settled the "
    "question. The boat leaned over so far that our lunch slid into the sea. I crawled forward and dragged down the "
    "sail, shouting instructions that nobody could hear. For what felt like a whole day we simply held on. As "
    "suddenly as it had come, the storm moved away, and an island appeared where our chart insisted there was "
    "nothing. A fisherman towed us in, gave us dry blankets and politely explained that we had been holding the chart "
    "upside down.",
    "The museum has announced that its oldest painting will return to public view next spring. Experts have spent "
    "several years removing yellow varnish and the clumsy repairs of earlier owners. Beneath the dark background they "
    "discovered a window, a sleeping dog and the faint outline of a child. Nobody knows who covered these details, or "
    "for what reason. The director described the find as the most exciting moment of her career. In other news, the "
    "northern railway remains closed after heavy snow brought down power lines. Engineers hope to restore a limited "
    "service tomorrow, but passengers are advised to check before they travel. Local farmers say that the cold has "
    "come too late to harm the harvest. In sport, the home team lost again despite leading for most of the match. "
    "Their manager blamed injuries and promised that things would improve. Tonight will be clear and frosty, with fog "
    "forming near rivers and lifting slowly during the morning.",
    "Learning an instrument as an adult is a lesson in patience. You know exactly how the music ought to sound, and "
    "your fingers refuse to cooperate. Teachers often suggest practicing in short sessions, slowly enough that "
    "mistakes never become habits. It also helps to record yourself, however painful the listening may be. Progress "
    "rarely follows a straight line. For weeks nothing seems to change, and then one ordinary evening a passage that "
    "was impossible simply works. Playing with other people is the quickest way to improve, since they will not wait "
    "while you hunt for a note. Above all, choose pieces that you actually love. Why spend your free time on anything "
    "else?",
]
TEXTS += TEXTS[:2]  # in other voices, to make up ten minutes


def reading():
    """Three voices, at several paces, with short and long pauses between sentences."""
    paces, pauses = (1.1, 1.0, 0.95, 1.15), (RATE // 4, RATE // 10, RATE // 2)
    parts = [read_aloud(text, VOICES[i % 3], paces[i % 4], pauses[i // 2 % 3])[0] for i, text in enumerate(TEXTS)]
    return np.concatenate(parts)


def recording(is_noisy):
    samples = np.load(files.saved("reading", reading))
    noise = np.random.default_rng(0).standard_normal(len(samples), np.float32)
    return samples + noise * samples.std() * 10 ** (-NOISE_DECIBELS / 20) * is_noisy


def word_error(heard):
    """In percent: the edit distance between the words that were said and those heard."""
    said, heard = (re.findall(r"[a-z0-9']+", text.lower()) for text in (" ".join(TEXTS), heard))
    heard, steps = np.array(heard), np.arange(len(heard) + 1)
    distances = steps
    for count, word in enumerate(said, 1):
        direct = np.concatenate([[count], np.minimum(distances[1:] + 1, distances[:-1] + (heard != word))])
        distances = np.minimum.accumulate(direct - steps) + steps
    return 100 * float(distances[-1]) / len(said)


def transcriber(engine):
    """A function from samples to segments. Both engines have their defaults, apart from the beams and the language."""
    if engine == "faster-whisper":
        from faster_whisper import WhisperModel

        model = WhisperModel(str(files.ctranslate2("Whisper base")), "cpu", compute_type="int8", cpu_threads=THREADS)
        return lambda samples, **options: list(model.transcribe(samples, language="en", beam_size=5, **options)[0])
    import ggml_cy as gg

    model = gg.load(files.gguf("Whisper base", "q8_0"), n_threads=THREADS)
    return lambda samples, **options: list(model.stream(samples, language="en", beam_size=5, **options))


def speed_and_error(engine, is_noisy):
    """Times real time, and the word error."""
    transcribe, samples = transcriber(engine), recording(is_noisy)
    transcribe(samples[: 3 * RATE])

    def run(seed):
        segments = []
        seconds = timed(lambda: segments.extend(transcribe(samples)))
        return [len(samples) / RATE / seconds, word_error(" ".join(one.text for one in segments))]

    return run


def word_starts(engine):
    samples = files.read_audio(data_file("jfk.wav"))
    return lambda seed: [word.start for one in transcriber(engine)(samples, word_timestamps=True) for word in one.words]


def live_delays(model, samples):
    """Seconds from the end of each final segment's speech to that segment, when the sound comes in real time."""
    began = time.perf_counter()

    def chunks():
        for start in range(0, len(samples), RATE // 10):
            time.sleep(max(began + start / RATE + 0.1 - time.perf_counter(), 0))
            yield samples[start : start + RATE // 10]

    return [
        time.perf_counter() - began - one.end for one in model.listen(chunks(), word_timestamps=True) if one.is_final
    ]


def main():
    import ggml_cy as gg

    for vad in "auto", None:
        model = gg.load(files.gguf("Whisper base", "q8_0"), n_threads=THREADS, vad=vad)
        errors = [word_error(model.transcribe(recording(noisy), language="en", beam_size=5).text) for noisy in (0, 1)]
        print(f"{vad=}: word error {errors[0]:.2f}%, and {errors[1]:.2f}% in noise", flush=True)
    model = gg.load(files.gguf("Whisper base", "q8_0"), n_threads=THREADS)
    delays = live_delays(model, read_aloud(" ".join(STORY.split()[:130]), pause=3 * RATE // 4)[0])
    print(f"{len(delays)} final segments came after {np.median(delays):.2f} s, and at most {max(delays):.2f} s")


if __name__ == "__main__":
    main()
