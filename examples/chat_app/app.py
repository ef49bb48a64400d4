"""Serves examples/chat.py to a browser, with server-sent events.

    pip install fastapi uvicorn
    flowpost worker examples/chat.py
    uvicorn chat_app.app:app --app-dir examples --timeout-graceful-shutdown 1

The app keeps no state: reload the page or restart either process, and the chat goes on. It has no
login, so whoever knows a chat's address can read it and write to it.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

from chat import Chat, ChatChanged, Text
from fastapi import Body, Depends, FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent
from fastapi.staticfiles import StaticFiles

import flowpost
from flowpost import FlowHandle, StreamItem

STATUS_CODES = {
    flowpost.FlowNotFound: 404,
    flowpost.MessageNotFound: 404,
    flowpost.FlowClosed: 410,
    flowpost.InvalidValue: 422,
    flowpost.LimitExceeded: 422,
}


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    yield {"client": await flowpost.connect()}


app = FastAPI(title="Chat", lifespan=lifespan)


async def find_chat(request: Request, id: UUID) -> FlowHandle[Any, Any]:
    client: flowpost.Client = request.state.client
    return client.flow(Chat, f"chat-{id}")


ChatHandle = Annotated[FlowHandle[Any, Any], Depends(find_chat)]


@app.exception_handler(flowpost.FlowpostError)
async def explain(request: Request, error: flowpost.FlowpostError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, STATUS_CODES.get(type(error), 503))


@app.post("/chats/{id}/messages")
async def say(chat: ChatHandle, text: Annotated[Text, Body(embed=True)]) -> str:
    return await chat.call(Chat.say, text)


@app.delete("/chats/{id}/messages/{message}")
async def withdraw(chat: ChatHandle, message: str) -> None:
    await chat.call(Chat.withdraw, message)


@app.post("/chats/{id}/interrupt")
async def interrupt(chat: ChatHandle) -> bool:
    return await chat.call(Chat.interrupt)


async def state_of(chat: FlowHandle[Any, Any]) -> ServerSentEvent:
    conversation = await chat.call(Chat.conversation)
    pending = await chat.pending_messages(Chat.inbox)
    return ServerSentEvent(event="state", data={**conversation.model_dump(), "pending": pending})


@app.get("/chats/{id}/events", response_class=EventSourceResponse)
async def events(chat: ChatHandle) -> AsyncIterator[ServerSentEvent]:
    with suppress(flowpost.FlowAlreadyStarted):
        await chat.start()
    # Watch first and read second, so that no change falls between the two.
    async with chat.watch(ChatChanged, Chat.tokens) as changes:
        yield await state_of(chat)
        async for change in changes:
            if isinstance(change, StreamItem):
                yield ServerSentEvent(event="token", data=change)
            else:
                yield await state_of(chat)


app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
