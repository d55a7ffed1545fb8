"""Runs a graph that mnist.py saved, with none of its code: python classify_digit.py mnist.gguf DIGIT.png"""

import sys

import numpy as np
from PIL import Image

import ggml_cy as gg

if len(sys.argv) != 3:
    sys.exit(__doc__)
pixels = np.asarray(Image.open(sys.argv[2]).convert("L").resize((28, 28)))
pixels = 255 - pixels if pixels.mean() > 127 else pixels  # MNIST's digits are light on dark
(probabilities,) = gg.Graph.load(sys.argv[1]).compute({"images": pixels[None]})
print(f"{probabilities.argmax()} ({probabilities.max():.1%})")
