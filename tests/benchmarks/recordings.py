"""What Whisper gains when recordings share its steps, and what one recording costs, as a Markdown table.

It counts processor time on one thread. Each side is a process, and they take turns. With --release FOLDER, the other
side is the ggml_cy in that folder; otherwise it is this one with parallel=1.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from systems import memory

RATE, CLIP_SECONDS = 16000, 20


def serve(model_name, samples_path, options):
    """Answers each line of input, [recordings, beams], with the seconds, the memory in use and the tokens."""
    import ggml_cy as gg

    model = gg.load(model_name, n_threads=1, progress=False, **json.loads(options))
    samples = np.load(samples_path)
    model.transcribe(samples[: 2 * RATE], beam_size=5)
    for line in sys.stdin:
        n_recordings, n_beams = json.loads(line)
        clips = [samples[i * 12 * RATE :][: CLIP_SECONDS * RATE] for i in range(n_recordings)]
        started = time.process_time()
        transcripts = model.transcribe(clips, beam_size=n_beams)
        seconds = time.process_time() - started
        print(json.dumps([seconds, memory("private"), [one.tokens for one in transcripts]]), flush=True)


def start(arguments, options, folder=None):
    command = [sys.executable, __file__, "--serve", arguments.model, arguments.samples, json.dumps(options)]
    env = os.environ | ({"PYTHONPATH": folder} if folder else {})
    return subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(side, question):
    print(json.dumps(question), file=side.stdin, flush=True)
    return json.loads(side.stdout.readline())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", metavar="FOLDER")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--samples", metavar="NPY", help="two minutes of speech at 16 kHz (default: synthetic)")
    parser.add_argument("--recordings", type=int, nargs="+", default=[1, 8], metavar="N")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if not arguments.samples:
        import files

        arguments.samples = str(dict(files.recordings())["two minutes"])

    other_options = {} if arguments.release else {"parallel": 1}
    print("| Recordings | Beams | Seconds | The other's | Speed-up | MB afterwards | The other's | Same tokens |")
    print("|---|---|---|---|---|---|---|---|")
    with start(arguments, {}) as ours, start(arguments, other_options, arguments.release) as other:
        for n_recordings in sorted(arguments.recordings):
            for n_beams in 1, 5:
                question = [n_recordings, n_beams]
                rounds = [(ask(ours, question), ask(other, question)) for _ in range(arguments.rounds)]
                seconds = [statistics.median(pair[side][0] for pair in rounds) for side in (0, 1)]
                speed_up = statistics.median(theirs[0] / own[0] for own, theirs in rounds)
                own, theirs = rounds[-1]
                cells = [*question, *(f"{value:.2f}" for value in (*seconds, speed_up))]
                cells += [own[1] // 10**6, theirs[1] // 10**6, "yes" if own[2] == theirs[2] else "no"]
                print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    else:
        main()
