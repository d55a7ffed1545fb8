"""Ask about each photo in a folder: python ask_photos.py HuggingFaceTB/SmolVLM-256M-Instruct photos "What is this?" """

import sys
from pathlib import Path

import ggml_cy as gg

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic"}

if len(sys.argv) != 4:
    sys.exit(__doc__)
source, folder, question = sys.argv[1:]
photos = [path for path in sorted(Path(folder).iterdir()) if path.suffix.lower() in SUFFIXES]

with gg.load(source) as model:
    for photo in photos:
        content = [{"type": "image", "image": photo}, {"type": "text", "text": question}]
        try:
            answer = model.chat([{"role": "user", "content": content}], max_tokens=100, temperature=0)
        except (gg.FormatError, gg.FileError, gg.ArgumentError) as error:  # one bad photo does not stop the rest
            print(error, file=sys.stderr)
        else:
            print(f"{photo.name}: {answer.text.strip()}", flush=True)
