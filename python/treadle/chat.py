"""Chat templates and conversations: template.h and chat.h."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from ctypes import py_object
from typing import TYPE_CHECKING, Any

from ._calls import OwnContext, Pointer, as_text, checked, from_bytes, from_text, owned, with_gil
from ._generation import Generating, Generation, generated
from ._library import ffi, lib
from .model import Model

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Chat", "Template"]

Messages = Sequence[Mapping[str, Any]]

_ENCODER = json.JSONEncoder(ensure_ascii=False)
_MESSAGES, _SIZE = ffi.typeof("td_message[]"), ffi.typeof("size_t *")
_pack_messages = with_gil("pack_messages", py_object, py_object, py_object)


class Template:
    """A chat template. Messages are mappings, and other keywords are its variables, as in transformers."""

    def __init__(self, source: str, model: Model | None = None) -> None:
        """`model` lends its tokenizer."""
        options = {"tokenizer": model._tokenizer if model else ffi.NULL}
        self._handle = owned(lib.td_template_create(as_text(source), [options]), lib.td_template_destroy)

    @classmethod
    def of(cls, model: Model) -> Template | None:
        """The model's own, if it has one."""
        template = cls.__new__(cls)
        template._handle = owned(lib.td_model_template(model._handle), lib.td_template_destroy)
        return template if template._handle else None

    @property
    def source(self) -> str:
        return from_text(lib.td_template_source(self._handle))

    @property
    def turn_end(self) -> int | None:
        """The token that follows a reply."""
        token: int = lib.td_template_turn_end(self._handle)
        return token if token >= 0 else None

    def render(self, messages: Messages, *, add_generation_prompt: bool = False, **variables: object) -> str:
        options = {"generation_prompt": add_generation_prompt, "variables": _as_json(variables)}
        return from_bytes(*self._apply(lib.td_template_render, messages, options))

    def tokenize(
        self,
        messages: Messages,
        *,
        add_generation_prompt: bool = False,
        trusted: bool = False,
        **variables: object,
    ) -> list[int]:
        """Unless `trusted`, a message that spells a special token stays text."""
        options = {
            "generation_prompt": add_generation_prompt,
            "variables": _as_json(variables),
            "trusted": trusted,
        }
        return list(ffi.unpack(*self._apply(lib.td_template_tokenize, messages, options)))

    def _apply(
        self, call: Callable[..., Pointer], messages: Messages, options: object
    ) -> tuple[Pointer, int]:
        packed = _pack_messages(tuple(messages), _split_message)
        structs, count = ffi.from_buffer(_MESSAGES, packed[0]), ffi.new(_SIZE)
        return owned(call(self._handle, structs, len(structs), count, [options]), lib.td_free), count[0]


class Chat:
    """One conversation, whose cache is kept between turns. Other keywords are the template's variables."""

    def __init__(
        self,
        model: Model,
        system: str | None = None,
        *,
        template: Template | None = None,
        **variables: object,
    ) -> None:
        self._model, self._template, self._context = model, template, OwnContext()
        options = {
            "system": ffi.NULL if system is None else as_text(system),
            "variables": _as_json(variables),
            "chat_template": template._handle if template else ffi.NULL,
        }

        def destroy(chat: Pointer, _kept_until_then: object = (model, template)) -> None:
            lib.td_chat_destroy(chat)

        with self._context:
            self._handle = self._context.holds(lib.td_chat_create(model._handle, [options]), destroy)

    def reply(self, message: str, **options: Unpack[Generating]) -> Generation:
        """Adds the message and the model's reply. The options are those of Model.generate."""
        with self._context:
            return generated(
                self._model._handle,
                lambda given: lib.td_chat_reply(self._handle, as_text(message), given),
                options,
            )

    @property
    def messages(self) -> list[dict[str, str]]:
        with self._context:
            summary = lib.td_chat_describe(self._handle)
            every = (summary.messages[i] for i in range(summary.count))
            return [{"role": from_text(m.role), "content": from_bytes(m.content, m.length)} for m in every]

    def truncate(self, exchanges: int = 0) -> None:
        """Takes back all but that many messages and their replies. The system prompt stays."""
        with self._context:
            checked(lib.td_chat_truncate(self._handle, exchanges))


def _as_json(fields: Mapping[str, object]) -> Pointer:
    return as_text(_ENCODER.encode(fields)) if fields else ffi.NULL


def _split_message(message: Mapping[str, Any]) -> tuple[str, str | None, str | None]:
    """Content that is not a string, such as a list of parts, travels with the other fields."""
    fields = dict(message)
    role = fields.pop("role")
    content = fields.pop("content") if isinstance(fields.get("content"), str) else None
    return role, content, _ENCODER.encode(fields) if fields else None
