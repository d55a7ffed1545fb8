"""The frames of sound or video in a file, through PyAV."""

import collections
import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from typing import Any, BinaryIO

from ggml_cy._base.errors import FormatError, one_line
from ggml_cy._base.locks import delays_fork

PROBED_BYTES = 4_000_000  # a little less than FFmpeg reads to find the streams
SAMPLED_SECONDS = 2  # that show which streams are running
LONGEST_PAUSE = 1  # seconds without sound, after which another stream may have taken over
MAX_RESUMPTIONS = 500


class Media:
    """An open file, and its main stream of one `kind`: "audio" or "video". `stream` is None if it has none.

    In MPEG-TS, streams begin and end with a broadcast's programmes, but PyAV knows only those that it found at first.
    So such a file is opened again where its stream stops.
    """

    def __init__(self, av: Any, file: BinaryIO, name: str, kind: str, **options: str) -> None:
        self.av, self.file, self.name, self.kind = av, file, name, kind
        self.is_seekable = bool(getattr(file, "seekable", bool)())
        # With no protocols, a playlist cannot make FFmpeg open other files or URLs.
        self._options = {"protocol_whitelist": "none", **options}
        self._start = self._end = 0
        if self.is_seekable:
            self._start = file.tell()
            file.seek(0, os.SEEK_END)
            self._end = file.tell()
            if self._end <= self._start:
                raise FormatError(f"{name} is empty{', from where it was last read' if self._start else ''}")
        else:  # it cannot be opened again, but FFmpeg can follow a stream that only gets another id
            self._options["merge_pmt_versions"] = "1"
            # Only MPEG-TS has that option, and a pipe's format is not known yet.
            warnings.filterwarnings("ignore", ".*did not use.*merge_pmt_versions", module=__name__)
        self._position = self._start  # up to which the file has been searched or decoded
        self._n_skipped, self._reason = 0, ""
        self._stream_id: int | None = None  # which is preferred when the file is opened again

        self.container = self._opened()
        self.format: str = self.container.format.name
        self.origin: float = (self.container.start_time or 0) / av.time_base  # the time that a player calls 0
        self.seconds: float = (self.container.duration or 0) / av.time_base  # which may be a guess, or 0
        self._can_resume = self.format == "mpegts" and self.is_seekable and self._start == 0
        self.stream: Any = self._main_stream()
        if self.stream is None:
            self._resume(PROBED_BYTES)

    def close(self) -> None:
        self.container.close()

    def _opened(self) -> Any:
        options, format_name = dict(self._options), None
        if self._position > self._start:
            options["skip_initial_bytes"], format_name = str(self._position), "mpegts"
        if self.is_seekable:
            self.file.seek(self._start)
        # A tag that is not UTF-8 would raise before PyAV 19, which no longer has the option.
        lenient_tags = {"metadata_errors": "replace"} if int(self.av.__version__.partition(".")[0]) < 19 else {}
        with delays_fork:  # PyAV imports modules here
            # With `options`, which streams get too, older PyAV crashes if a stream begins while the file is probed.
            return self.av.open(self.file, "r", format_name, container_options=options, **lenient_tags)

    def _rewind(self) -> None:
        self.close()
        self.container = self._opened()

    def _running(self, streams: list[Any]) -> set[int]:
        """The indices of those that have packets here, and not only later in the file."""
        seconds: dict[int, float] = collections.defaultdict(float)
        with contextlib.suppress(self.av.FFmpegError):
            for packet in self._packets(*streams):
                seconds[packet.stream.index] += float((packet.duration or 0) * packet.stream.time_base)
                if seconds[packet.stream.index] > SAMPLED_SECONDS:
                    break
        self._rewind()
        return {index for index, length in seconds.items() if length >= max(seconds.values()) / 4}

    def _main_stream(self) -> Any:
        streams = list(getattr(self.container.streams, self.kind))
        running = self._running(streams) if self._can_resume and len(streams) > 1 else set()
        best = self.container.streams.best(self.kind)

        def merit(stream: Any) -> tuple[bool, ...]:
            is_known = stream.codec_context is not None and stream.codec_context.format is not None
            is_cover = bool(stream.disposition & self.av.stream.Disposition.attached_pic)
            is_best = self.kind == "audio" and stream is best
            return stream.index in running, is_known, not is_cover, stream.id == self._stream_id, is_best

        stream = max(getattr(self.container.streams, self.kind), key=merit, default=None)
        if stream is not None:
            self._stream_id = stream.id
        return stream

    def _resume(self, distance: int) -> bool:
        """Goes on from the first place that has a stream, at least so many bytes further. False if none does."""
        while self._can_resume and self._position + distance < self._end:
            self._position += distance
            self.stream, distance = None, PROBED_BYTES
            with contextlib.suppress(self.av.FFmpegError):
                self._rewind()
                self.stream = self._main_stream()
            if self.stream is not None:
                return True
        return False

    def _packets(self, *streams: Any) -> Iterator[Any]:
        """Of all the streams, if none is given. The last ones make the decoders give what they have held back."""
        with contextlib.suppress(IndexError):  # after those, PyAV looks up the streams that began late, and fails
            yield from self.container.demux(*streams)

    def measure(self, most: float) -> None:
        """Sets `seconds` from the packets, without decoding them. It stops counting beyond `most`."""
        self.seconds, index, time_base = 0.0, self.stream.index, float(self.stream.time_base)
        with contextlib.suppress(self.av.FFmpegError):
            for packet in self._packets(self.stream):
                self.seconds += (packet.duration or 0) * time_base
                if self.seconds > most:
                    break
        self._rewind()
        self.stream = self.container.streams[index]

    def _skip(self, reason: str) -> None:
        self._n_skipped, self._reason = self._n_skipped + 1, reason

    def _decoded(self, packet: Any) -> list[Any]:
        try:
            return packet.decode()
        except self.av.FFmpegError as error:
            self._skip(error.strerror)
            return []

    def _frames_until_it_stops(self) -> Iterator[Any]:
        last_time = None
        for packet in self._packets():
            if (packet.pos or 0) > self._position + 4 * PROBED_BYTES:
                return
            for frame in self._decoded(packet) if packet.stream is self.stream else []:
                has_paused = None not in (last_time, frame.time) and abs(frame.time - last_time) > LONGEST_PAUSE
                if has_paused and self.kind == "audio":
                    return
                self._position, last_time = max(self._position, packet.pos or 0), frame.time
                yield frame

    def _frames_of_stream(self) -> Iterator[Any]:
        try:
            if self.stream.codec_context is None:
                self._skip("FFmpeg has no decoder for its format")
            elif self._can_resume:
                yield from self._frames_until_it_stops()
            else:
                for packet in self._packets(self.stream):
                    yield from self._decoded(packet)
        except self.av.FFmpegError as error:
            self._skip(error.strerror)

    def frames(self) -> Iterator[Any]:
        """All that can be decoded. Damage is skipped with one warning, and raises only if nothing is left."""
        n_frames = n_resumptions = n_skipped_before_frame = 0
        while True:
            n_earlier, n_skipped_earlier = n_frames, self._n_skipped
            for frame in self._frames_of_stream():
                if n_frames == n_earlier and n_frames:  # what the stream before failed on has now been read again
                    self._n_skipped -= n_skipped_earlier - n_skipped_before_frame
                n_frames, n_skipped_before_frame = n_frames + 1, self._n_skipped
                yield frame
            if not self._resume(1 if n_frames > n_earlier else PROBED_BYTES):
                break
            n_resumptions += n_frames > n_earlier
            self._can_resume = n_resumptions < MAX_RESUMPTIONS
        if self._n_skipped and not n_frames:
            raise FormatError(f"{self.name} is damaged: {self._reason}")
        if self._n_skipped:
            message = "%s is damaged, so %d of its packets were skipped: %s"
            logging.getLogger("ggml_cy").warning(message, one_line(self.name), self._n_skipped, self._reason)
