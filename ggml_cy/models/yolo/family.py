"""YOLOv3-tiny, for the registry."""

from pathlib import Path

from ggml_cy.formats.checkpoint import Contents
from ggml_cy.models.registry import Family, register
from ggml_cy.models.yolo.detector import Detector
from ggml_cy.models.yolo.network import NAME, read_darknet


@register
class YoloFamily(Family):
    name = NAME
    model = Detector
    records_mix = False  # the layout of ggml's example has no other keys
    harmless_options = ("kv_type",)

    @classmethod
    def recognizes(cls, path: Path, start: bytes) -> bool:
        return path.suffix.lower() == ".weights"

    @classmethod
    def read_file(cls, path: Path) -> Contents:
        return read_darknet(path)
