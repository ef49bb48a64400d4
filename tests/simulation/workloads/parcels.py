"""Channel messages: each that was acknowledged is consumed once, pending, deleted or dropped at the close."""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations

from ..workers import decode


@dataclass(eq=False)
class Parcel:
    """A message's value is its number, which is also the moment when it was sent."""

    number: int
    queue: str
    route: str
    burst: int = 0  # shared by those that one client sent in order without waiting
    id: str = ""
    acknowledged: int = 0
    deleted: bool | None = False  # None: a request to delete it got no answer

    def precedes(self, other):
        in_burst = self.burst and self.burst == other.burst and self.number < other.number
        return self.acknowledged and (self.acknowledged < other.number or in_burst)


async def pending_in(world, handle):
    """The numbers in each channel, and those that a closed flow never admitted."""
    view = await handle.inspect()
    pending = {}
    for queue in [name for name, size in view.channels.items() if size]:
        pending[queue] = [decode(message.value) async for message in handle.raw_messages(queue)]
    inbox = [each async for each in handle.raw_messages("flowpost.inbox")] if view.awaiting_admission else []
    inbox += [each for batch in world.flows[handle.id].unread for each in batch.messages]
    return pending, [decode(each.value) for each in inbox if each.kind in ("publish", "signal", "feed")]


def check_accounts(world, pending, unadmitted, may_drop):
    evidence, check = world.evidence, world.check
    found = Counter(number for turn in evidence.commits for number in turn.took)
    found.update(number for numbers in pending.values() for number in numbers)
    added = {turn.subject for turn in evidence.committed("add")}
    seen = {number for turn in evidence.turns.values() for number in turn.took}
    for number, parcel in evidence.parcels.items():
        check(found[number] <= 1, "consumed once", parcel, "is consumed or pending", found[number], "times")
        check(not (parcel.deleted and found[number]), "consumed once", parcel, "was deleted, yet it is there")
        if parcel.route == "rpc" and number not in added:
            check(not found[number] and number not in seen, "nothing escapes", parcel, "came from a failed turn")
        elif (parcel.acknowledged or number in added) and parcel.deleted is False:
            dropped = may_drop and (number in seen or b"%d" % number in evidence.held)
            check(found[number] or number in unadmitted or dropped, "nothing is lost", parcel, "is nowhere")


def check_order(world, numbers, where):
    for first, second in combinations([world.evidence.parcels[number] for number in numbers], 2):
        world.check(not second.precedes(first), "channel order", first, "is ahead of", second, "in", where, numbers)
