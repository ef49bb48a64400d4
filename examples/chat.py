"""A chat agent. Messages queue while it replies, and can be withdrawn until it takes them up.

Its words arrive on a Stream as the model produces them, and a reply can be interrupted.
examples/chat_app serves it to a browser.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, StringConstraints

from flowpost import Attribute, Channel, Decision, Flow, Retry, Stream, go_to, query, rpc, step

REMEMBERED_LINES = 20  # an attribute holds at most 256 KiB

Text = Annotated[str, StringConstraints(pattern=r"\S", max_length=1_000)]


class Line(BaseModel):
    role: Literal["user", "assistant", "notice"]
    text: str


class Token(BaseModel):
    answers: str  # the id of the user's message
    text: str


class Conversation(BaseModel):
    lines: list[Line]
    answering: str | None


class ChatChanged(BaseModel):
    """Tells watchers to look at the conversation and the queue again."""


class Model(Protocol):
    def reply(self, lines: list[Line]) -> AsyncIterator[str]: ...


class StandInModel:
    """Repeats the last message, at about the pace of a language model."""

    async def reply(self, lines: list[Line]) -> AsyncIterator[str]:
        for word in f"You said: {lines[-1].text} I am only a stand-in, so that is all I know.".split():
            await asyncio.sleep(0.15)
            yield f"{word} "


def flow_dependencies() -> dict[type, object]:
    """`flowpost worker` calls this. Return a client for a real model here."""
    return {Model: StandInModel()}


class Chat(Flow):
    inbox = Channel(str, private=True)
    tokens = Stream(Token)
    lines = Attribute(list[Line], default=[])
    answering = Attribute(str | None, default=None)

    @step(start=True, wait_for=inbox.for_one())
    def listen(self) -> Decision:
        [message] = self.inbox.messages
        self.write(Line(role="user", text=message.value), answering=message.id)
        return go_to(self.reply, message.id)

    @step(retry=Retry(max_attempts=3, initial_interval=0.2), timeout=300)
    async def reply(self, id: str) -> Decision:
        text = ""
        async for word in self.context.get(Model).reply(self.lines):
            self.tokens.write(Token(answers=id, text=word))
            text += word
        self.write(Line(role="assistant", text=text.strip()))
        return go_to(self.listen)

    @reply.on_failure
    def apologise(self) -> Decision:
        self.write(Line(role="notice", text="The model failed to answer."))
        return go_to(self.listen)

    @rpc
    def say(self, text: Text) -> str:
        """Queues a message, and gives its id."""
        self.context.publish(ChatChanged())
        return self.inbox.publish(text)

    @rpc(transactional=True)
    def withdraw(self, id: str) -> None:
        """Raises `MessageNotFound` if the agent has already taken the message up."""
        self.inbox.delete(id)
        self.context.publish(ChatChanged())

    @rpc
    def interrupt(self) -> bool:
        """Abandons the running reply, if there is one, and goes on to the next message."""
        if self.answering is None:
            return False
        self.context.cancel(self.reply)
        self.context.cancel(self.apologise)
        self.context.start(self.listen)
        self.write(Line(role="notice", text="Interrupted."))
        return True

    @query
    def conversation(self) -> Conversation:
        return Conversation(lines=self.lines, answering=self.answering)

    def write(self, line: Line, answering: str | None = None) -> None:
        self.lines = [*self.lines, line][-REMEMBERED_LINES:]
        self.answering = answering
        self.context.publish(ChatChanged())
