"""The routes for transcribing and translating speech."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

from starlette.datastructures import FormData, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.responses import PlainTextResponse, Response

from ggml_cy.media.audio import Recording
from ggml_cy.models import Segment, SpeechModel, Transcript
from ggml_cy.models.whisper.tokens import LANGUAGE_NAMES
from ggml_cy.serve.completions import Json
from ggml_cy.serve.errors import Refusal, json_response
from ggml_cy.serve.exchange import Exchange, in_thread, steps_of

T = TypeVar("T")

FORMATS = ("json", "text", "srt", "vtt", "verbose_json")
GRANULARITIES = "timestamp_granularities[]"
FIELDS = ("model", "language", "prompt", "response_format", "temperature", "stream", GRANULARITIES, "beam_size")
FLAGS = {"true": True, "false": False, "1": True, "0": False}


def _parsed(form: FormData, name: str, parse: Callable[[str], T], default: T) -> T:
    try:
        return parse(str(form[name])) if name in form else default
    except (ValueError, KeyError):
        raise Refusal(400, f"{name} cannot be {form[name]!r:.40}", name) from None


def _verbose(transcript: Transcript, task: str, has_words: bool) -> Json:
    segments = [
        {"id": i, "start": one.start, "end": one.end, "text": one.text, "tokens": one.tokens}
        | {"avg_logprob": one.log_probability, "no_speech_prob": one.no_speech_probability}
        for i, one in enumerate(transcript)
    ]
    words = [{"word": word.text, "start": word.start, "end": word.end} for one in transcript for word in one.words]
    body = {
        "task": task,
        "language": LANGUAGE_NAMES.get(transcript.language or "", ""),
        "duration": transcript.duration,
    }
    return body | {"text": transcript.text, "segments": segments} | ({"words": words} if has_words else {})


class Transcription(Exchange):
    task = "transcribe"

    async def _form(self) -> FormData:
        """A large file is kept on disk, under no name that the client chose."""
        if not self.request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise Refusal(400, "the request must be multipart/form-data")
        body = self.limited(self.catalog.max_upload_bytes).stream()
        try:
            return await MultiPartParser(self.request.headers, body, max_files=1, max_fields=32).parse()
        except MultiPartException as error:
            raise Refusal(400, f"the form is not valid: {error.message}") from None
        except (ValueError, LookupError) as error:  # from python-multipart, or an unknown charset
            raise Refusal(400, f"the form is not valid: {error}") from None

    def _options(self, form: FormData, kind: str) -> dict[str, Any]:
        granularities = form.getlist(GRANULARITIES)
        if granularities and (kind != "verbose_json" or not set(granularities) <= {"word", "segment"}):
            raise Refusal(400, "timestamp_granularities may be word or segment, with verbose_json", GRANULARITIES[:-2])
        return {
            "language": form.get("language") or None,
            "translate": self.task == "translate",
            "prompt": form.get("prompt", ""),
            "word_timestamps": "word" in granularities,
            "beam_size": _parsed(form, "beam_size", int, 1),
            "temperature": _parsed(form, "temperature", float, 0.0),
        }

    def _response(self, transcript: Transcript, kind: str, has_words: bool) -> Response:
        if kind == "json":
            return json_response({"text": transcript.text})
        if kind == "verbose_json":
            return json_response(_verbose(transcript, self.task, has_words))
        writers = {"text": lambda: f"{transcript.text}\n", "srt": transcript.to_srt, "vtt": transcript.to_vtt}
        return PlainTextResponse(writers[kind](), headers={"X-Content-Type-Options": "nosniff"})

    async def _transcribe(self, model: SpeechModel, upload: UploadFile, form: FormData) -> None:
        kind = str(form.get("response_format", "json"))
        is_streamed = _parsed(form, "stream", lambda text: FLAGS[text.lower()], False)
        if kind not in (FORMATS[:2] if is_streamed else FORMATS):
            message = f"response_format must be one of {', '.join(FORMATS)}; with stream, one of the first two"
            raise Refusal(400, message, "response_format")
        options = await in_thread(lambda: model.checked_options(**self._options(form, kind)))
        with contextlib.closing(await in_thread(lambda: Recording(upload.file))) as recording:
            work, segments, sent = model.transcription(recording, options), list[Segment](), ""
            if is_streamed:
                await self.start_events()
            async for found in steps_of(work.windows()):
                segments += found
                if is_streamed and found:
                    text = work.transcript(segments).text
                    await self.event({"type": "transcript.text.delta", "delta": text[len(sent) :]})
                    sent = text
        if is_streamed:
            self.status = 200
            await self.event({"type": "transcript.text.done", "text": sent}, is_last=True)
        else:
            await self.respond(self._response(work.transcript(segments), kind, options.word_timestamps))

    async def handle(self) -> None:
        if not any(isinstance(model, SpeechModel) for model in self.catalog.models.values()):
            raise Refusal(404, "this server has no speech model", "model", "model_not_found")
        with self.catalog.room_for(1):  # from the start, as uploads take room too
            form = await self._form()
            try:
                if not isinstance(upload := form.get("file"), UploadFile):
                    raise Refusal(400, "file is missing, or is not an uploaded file", "file")
                if unknown := [name for name in form if name not in ("file", *FIELDS)]:
                    raise Refusal(400, f"the field {unknown[0]!r:.60} is not supported", unknown[0][:60])
                model = self.catalog.find(form.get("model"), SpeechModel).model
                await self.unless_client_leaves(self._transcribe(model, upload, form))
            finally:
                await form.close()


class Translation(Transcription):
    task = "translate"
