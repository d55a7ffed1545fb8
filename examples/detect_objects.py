"""Find the objects in a photo: python detect_objects.py yolov3-tiny.weights photo.jpg"""

import sys

import ggml_cy as gg

if len(sys.argv) != 3:
    sys.exit(__doc__)
weights, photo = sys.argv[1:]
for found in gg.load(weights).detect(photo, threshold=0.5):
    left, top, right, bottom = found.box
    print(f"{found.label}, {found.score:.0%}: {right - left:.0f} by {bottom - top:.0f} at ({left:.0f}, {top:.0f})")
