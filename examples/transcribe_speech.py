"""Print what is said in a sound or video file, and when: python transcribe_speech.py talk.mp3"""

import sys

import ggml_cy as gg

if len(sys.argv) != 2:
    sys.exit(__doc__)
transcript = gg.load("openai/whisper-tiny").transcribe(sys.argv[1], progress=True)
print("Language:", transcript.language)
for segment in transcript.segments:
    print(f"{segment.start:6.1f} to {segment.end:6.1f} s: {segment.text}")
