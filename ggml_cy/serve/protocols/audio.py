"""The routes for transcribing and translating speech."""

import contextlib
import zlib
from typing import Any, ClassVar, Literal

from pydantic import Field
from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from ggml_cy.media.audio import Recording
from ggml_cy.models import Segment, SpeechModel, Transcript
from ggml_cy.models.whisper.tokens import LANGUAGE_NAMES
from ggml_cy.serve.catalog import Served
from ggml_cy.serve.errors import Json, Refusal, json_response
from ggml_cy.serve.exchange import Exchange, data_line
from ggml_cy.serve.fields import Body, Items
from ggml_cy.serve.records import logger

FRAMES_PER_SECOND = 100


class SpeechBody(Body):
    unobeyed: ClassVar[Json] = {"include": [], "known_speaker_names": [], "known_speaker_references": []}

    file: Any = None
    language: str = ""
    prompt: str = ""
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    timestamp_granularities: Items[Literal["word", "segment"]] = Field(default_factory=list)
    temperature: float = 0
    stream: bool = False
    beam_size: int = 1

    def check(self) -> None:
        if not isinstance(self.file, UploadFile):
            raise Refusal(400, "file is missing, or is not an uploaded file", "file")
        if self.stream and self.response_format not in ("json", "text"):
            raise Refusal(400, "with stream, response_format must be json or text", "response_format")
        if self.timestamp_granularities and self.response_format != "verbose_json":
            raise Refusal(400, "timestamp_granularities needs verbose_json", "timestamp_granularities")

    @property
    def has_words(self) -> bool:
        return "word" in self.timestamp_granularities


def _as_body(form: FormData) -> Json:
    """The name of a list ends in brackets."""
    return {name.removesuffix("[]"): form.getlist(name) if name.endswith("[]") else form[name] for name in form}


def _segment(number: int, segment: Segment) -> Json:
    data = segment.text.encode()
    return {
        "id": number,
        "seek": round(segment.start * FRAMES_PER_SECOND),
        "start": segment.start,
        "end": segment.end,
        "text": segment.text,
        "tokens": segment.tokens,
        "temperature": segment.temperature,
        "avg_logprob": segment.log_probability,
        "compression_ratio": len(data) / len(zlib.compress(data)),
        "no_speech_prob": segment.no_speech_probability,
    }


def _verbose(transcript: Transcript, task: str, has_words: bool) -> Json:
    segments = [_segment(i, one) for i, one in enumerate(transcript)]
    words = [{"word": word.text, "start": word.start, "end": word.end} for one in transcript for word in one.words]
    body = {
        "task": task,
        "language": LANGUAGE_NAMES.get(transcript.language or "", ""),
        "duration": transcript.duration,
    }
    return body | {"text": transcript.text, "segments": segments} | ({"words": words} if has_words else {})


class Transcription(Exchange):
    task = "transcribe"

    fields: SpeechBody

    async def _form(self) -> FormData:
        """A large file is kept on disk, under no name that the client chose."""
        if not self.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise Refusal(400, "the request must be multipart/form-data")
        body = self.limited(self.service.limits.max_upload_bytes).stream()
        try:
            return await MultiPartParser(self.request.headers, body, max_files=1, max_fields=32).parse()
        except MultiPartException as error:
            raise Refusal(400, f"the form is not valid: {error.message}") from None
        except (ValueError, LookupError) as error:  # from python-multipart, or an unknown charset
            raise Refusal(400, f"the form is not valid: {error}") from None
        except OSError as error:
            logger.error("an upload cannot be kept in the temporary folder: %s", error)
            raise Refusal(507, f"the server cannot keep the upload on its disk: {error.strerror}") from None

    def _options(self, model: SpeechModel) -> Any:
        return model.checked_options(
            language=self.fields.language or None,
            translate=self.task == "translate",
            word_timestamps=self.fields.has_words,
            **self.fields.given("prompt", "beam_size", "temperature"),
        )

    def _response(self, transcript: Transcript) -> Response:
        kind = self.fields.response_format
        if kind == "json":
            return json_response({"text": transcript.text})
        if kind == "verbose_json":
            return json_response(_verbose(transcript, self.task, self.fields.has_words))
        writers = {"text": lambda: f"{transcript.text}\n", "srt": transcript.to_srt, "vtt": transcript.to_vtt}
        return PlainTextResponse(writers[kind](), headers={"X-Content-Type-Options": "nosniff"})

    async def _transcribe(self, served: Served) -> Transcript:
        threads, segments, n_sent = served.entry.threads, list[Segment](), 0
        async with self.service.using(served, SpeechModel, self.record) as model:
            options = await threads.run(self._options, model)
            with contextlib.closing(await threads.run(Recording, self.fields.file.file)) as recording:
                work = model.transcription(recording, options)
                async for found in threads.steps_of(work.windows()):
                    segments += found
                    self.record.generated_tokens += sum(len(segment.tokens) for segment in found)
                    if self.fields.stream and found:
                        text = (await threads.run(work.transcript, segments)).text
                        await self.emit(data_line({"type": "transcript.text.delta", "delta": text[n_sent:]}))
                        n_sent = len(text)
            return await threads.run(work.transcript, segments)

    async def handle(self) -> None:
        if not any(issubclass(entry.kind or SpeechModel, SpeechModel) for entry in self.service.catalog.entries()):
            raise Refusal(404, "this server has no speech model", "model", "model_not_found")
        with self.service.arriving():
            form = await self._form()
        try:
            self.fields = self.fields_in(_as_body(form), SpeechBody)
            self.fields.check()
            served = await self.find(self.fields.model, SpeechModel)
            transcript = await self.while_client_waits(self._transcribe(served), self.fields.stream)
        finally:
            await form.close()
        if self.fields.stream:
            await self.end_stream(data_line({"type": "transcript.text.done", "text": transcript.text}))
        else:
            await self.respond(await self.service.threads.run(self._response, transcript))


class Translation(Transcription):
    task = "translate"
