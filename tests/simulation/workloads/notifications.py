"""The retention table, as requests, subscribers and a watcher see it."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime

from flowpost import ImmediatePublish, Retain, TimeToLive, on, rpc

from ..evidence import Witnessed
from ..loop import EPOCH
from .clients import attempt, call, repeat, stop, succeeded, together

_LONG = 3_000
_SINCE = datetime.fromtimestamp(EPOCH, UTC)


@dataclass
class News:
    turn: int
    expires: float


class Transient(News): ...


@ImmediatePublish()
class Immediate(News): ...


@Retain()
class Retained(News): ...


@Retain()
class RetainedTimed(News): ...


class Timed(News): ...


_KINDS = {kind.__name__: kind for kind in (Transient, Immediate, Retained, RetainedTimed, Timed)}


class Publisher(Witnessed):
    @rpc
    async def announce(self, name: str) -> int:
        world = self.world
        ttl = world.random.choice([0.5, 5, _LONG]) if name.endswith("Timed") else 0
        turn = self.begin("announce")
        turn.subject = _KINDS[name](turn.number, world.clock.now + ttl if ttl else 0)
        self.context.publish(turn.subject, headers=[TimeToLive(ttl)])
        await self.work(turn)
        return turn.number


class Subscriber(Witnessed):
    @rpc
    async def join(self, names: list[str]) -> int:
        turn = self.begin("join")
        for name in names:
            await self.context.subscribe(_KINDS[name], Publisher, "publisher")
        await self.work(turn)
        return turn.number

    @on
    async def hear(self, news: Transient | Immediate | Retained | RetainedTimed | Timed) -> None:
        turn = self.begin("hear", news)
        if not isinstance(news, Immediate):
            self.world.evidence.must_be_stored(news.turn, "A notification")
        await self.work(turn)


async def notifications(world):
    random, evidence, client = world.random, world.evidence, world.client()
    publisher, subscriber = client.flow(Publisher, "publisher"), client.flow(Subscriber, "subscriber")
    await publisher.start()
    await subscriber.start()
    names = random.sample(list(_KINDS), random.randint(1, 3))
    moments, watched = {}, []

    async def subscribe():
        await world.pause()
        moments["subscribing"] = evidence.moment()
        if succeeded(await call(world, subscriber, Subscriber.join, names)):
            moments["subscribed"] = evidence.moment()

    async def watch():
        await world.pause()
        async with publisher.watch(*(_KINDS[name] for name in names)) as stream:
            moments["watching"] = evidence.moment()
            async for news in stream:
                if not isinstance(news, Immediate):
                    evidence.must_be_stored(news.turn, "A watched notification")
                    watched.append(news)

    def announcer():
        return repeat(world, lambda: call(world, publisher, Publisher.announce, random.choice(names)), 3)

    watching = asyncio.ensure_future(attempt(watch()))
    clients = [subscribe(), announcer(), announcer(), repeat(world, lambda: _request(world, publisher), 2)]
    clients += [stop(world, random.choice([publisher, subscriber]))] if world.chance(0.25) else []
    await together(world, *clients)
    await asyncio.sleep(random.choice([1, 1, 70]))
    await _request(world, publisher)
    if watching.done():
        watching.result()
    _check_subscriber(world, names, moments)
    if "watching" in moments and not world.flows[publisher.id].terminated:
        published = [news for news in _published(world) if not isinstance(news, Immediate)]
        due = [news for news in _published(world, moments["watching"]) if news in published and _lasts(world, news)]
        _check_sequence(world, "The watcher", watched, published, due)


def _published(world, after=0):
    return [turn.subject for turn in world.evidence.committed("announce") if turn.committed > after]


def _lasts(world, news):
    return not news.expires or news.expires > world.clock.now


def _kept(published, history, now):
    latest = {type(news): news for news in published if isinstance(news, Retained | RetainedTimed)}
    kept = [news for news in published if latest.get(type(news)) is news or (history and isinstance(news, Timed))]
    return [news for news in kept if not news.expires or news.expires > now]


async def _request(world, publisher):
    history, before, began = world.chance(0.5), len(_published(world)), world.clock.now
    found = await attempt(publisher.get_notifications(*_KINDS.values(), since=_SINCE if history else None))
    published = _published(world)
    # It was answered at some moment during the call.
    moments = [began, *(news.expires for news in published if began < news.expires <= world.clock.now)]
    allowed = [_kept(published[:end], history, now) for end in range(before, len(published) + 1) for now in moments]
    world.check(not succeeded(found) or found in allowed, "retention", "A request gave", found, "not one of", allowed)


def _check_subscriber(world, names, moments):
    heard = [turn.subject for turn in world.evidence.committed("hear")]
    for name in names:
        kind = _KINDS[name]
        got = [news for news in heard if type(news) is kind]
        if kind is Immediate:
            world.check(len({news.turn for news in got}) == len(got), "retention", "The subscriber got", got)
            continue
        published = [news for news in _published(world) if type(news) is kind]
        allowed = [news for news in _published(world, moments["subscribing"]) if type(news) is kind]
        due = []
        if kind in (Retained, RetainedTimed):
            allowed, due = published[max(len(published) - len(allowed) - 1, 0) :], published[-1:]
        elif kind is Timed and "subscribed" in moments:
            due = [news for news in _published(world, moments["subscribed"]) if type(news) is kind]
        owed = "subscribed" in moments and not (world.flows["subscriber"].closed or world.flows["publisher"].terminated)
        _check_sequence(world, "The subscriber", got, allowed, [news for news in due if owed and _lasts(world, news)])


def _check_sequence(world, who, got, allowed, due):
    world.check(got == [news for news in allowed if news in got], "retention", who, "got", got, "out of", allowed)
    world.check(all(news in got for news in due), "retention", who, "got", got, "and was owed", due)
