import pytest
from chat import Chat, Model, flow_dependencies
from hosts import eventually, shows, states
from paced_model import PacedModel

from flowpost import InvalidValue, MessageNotFound


@pytest.fixture
def model():
    return PacedModel()


@pytest.fixture
async def chat(host, model):
    await host.deploy(Chat, dependencies={Model: model})
    return await host.start(Chat)


async def lines_become(chat, *texts):
    async def lines():
        return tuple(line.text for line in (await chat.call(Chat.conversation)).lines)

    await eventually(lines, texts)


async def test_tokens_arrive_before_the_reply_is_stored(chat, model):
    async with chat.watch(Chat.tokens) as tokens:
        id = await chat.call(Chat.say, "hi")
        first = [(await anext(tokens)).value for _ in range(2)]
        assert [(token.answers, token.text) for token in first] == [(id, "Echo: "), (id, "hi")]
        await lines_become(chat, "hi")
        model.finish()
        assert (await anext(tokens)).value.text == " Done."
    await lines_become(chat, "hi", "Echo: hi Done.")


async def test_messages_queue_and_can_be_withdrawn_only_while_pending(chat, model):
    ids = [await chat.call(Chat.say, text) for text in ("one", "two", "three")]
    await lines_become(chat, "one")
    assert [each.value for each in await chat.pending_messages(Chat.inbox)] == ["two", "three"]
    await chat.call(Chat.withdraw, ids[1])
    with pytest.raises(MessageNotFound):
        await chat.call(Chat.withdraw, ids[0])
    model.finish()
    model.finish()
    await lines_become(chat, "one", "Echo: one Done.", "three", "Echo: three Done.")


async def test_an_interruption_stops_the_model_and_the_next_message_is_answered(chat, model):
    assert await chat.call(Chat.interrupt) is False
    await chat.call(Chat.say, "one")
    await chat.call(Chat.say, "two")
    await eventually(lambda: model.asked, ["one"])
    await lines_become(chat, "one")
    assert await chat.call(Chat.interrupt) is True
    await eventually(lambda: model.abandoned, 1)
    model.finish()
    await lines_become(chat, "one", "Interrupted.", "two", "Echo: two Done.")
    await shows(chat, states, [("listen", "waiting")])


async def test_a_failing_model_is_retried_and_then_the_chat_goes_on(chat, model):
    async with chat.watch(Chat.tokens) as tokens:
        await chat.call(Chat.say, "one")
        for attempt in (1, 2, 3):
            assert [(await anext(tokens)).attempt for _ in range(2)] == [attempt, attempt]
            model.fail()
    await chat.call(Chat.say, "two")
    await lines_become(chat, "one", "The model failed to answer.", "two")


@pytest.mark.parametrize("text", [" ", "x" * 1_001], ids=["blank", "long"])
async def test_unfit_messages_are_refused(chat, text):
    with pytest.raises(InvalidValue):
        await chat.call(Chat.say, text)


async def test_the_stand_in_model_answers(temporal):
    await temporal.deploy(Chat, dependencies=flow_dependencies())
    chat = await temporal.start(Chat)
    await chat.call(Chat.say, "Hello.")
    await lines_become(chat, "Hello.", "You said: Hello. I am only a stand-in, so that is all I know.")
