"""JoinTransaction: the turns of one transaction all commit, once each, or none does."""

from collections import Counter

from flowpost import Decision, JoinTransaction, Retry, dead_end, rpc, step

from .clients import call, repeat, stop, together
from .letters import Correspondent, check_letters

# The turn that asks, its place in that turn, and the paths of accounts that the transaction goes on to.
Order = tuple[int, int, list[list[str]]]


class Account(Correspondent):
    @rpc
    async def book(self, order: Order) -> int:
        return await self.transact(order)

    @rpc
    async def book_later(self, order: Order) -> int:
        turn = self.begin("book later")
        self.context.start(self.booking, order)
        await self.work(turn)
        return turn.number

    @step(retry=Retry(max_attempts=3))
    async def booking(self, order: Order) -> Decision:
        await self.transact(order)
        return dead_end()

    @booking.on_failure
    def give_up(self, order: Order) -> Decision:
        return dead_end()

    async def transact(self, order):
        turn = self.begin("book", order)
        self.count(turn, "bookings")
        if self.world.chance(0.2):
            self.write(turn, "desk-c")
        for place, (first, *rest) in enumerate(order[2]):
            onward = (turn.number, place, [rest] if rest else [])
            await self.context.locate(Account, first).call(Account.book, onward, headers=[JoinTransaction()])
        await self.work(turn)
        return turn.number


async def transactions(world):
    random, client = world.random, world.client()
    accounts = {id: client.flow(Account, id) for id in "abc"}
    for account in accounts.values():
        await account.start()
    # Mostly in one direction, since transactions that cross take a long timeout to part.
    plans = [("a", [["b"]]), ("a", [["b"], ["c"]]), ("a", [["b", "c"]]), ("a", [["b"], ["b"]]), ("b", [["c"]])]
    plans += [("b", []), ("c", [])] + [("c", [["b"]])] * world.chance(0.1)

    def book():
        root, paths = random.choice(plans)
        return call(world, accounts[root], random.choice([Account.book, Account.book_later]), (0, 0, paths))

    clients = [repeat(world, book, 2) for _ in range(random.randint(1, 2))]
    clients += [stop(world, accounts[random.choice("abc")])] if world.chance(0.25) else []
    await together(world, *clients)

    bookings = world.evidence.committed("book")
    joined = Counter(turn.subject[:2] for turn in bookings)
    for turn in bookings:
        leader = world.evidence.turns.get(turn.subject[0])
        world.check(not leader or leader.committed, "all or nothing", turn, "committed without", leader)
        for place in range(len(turn.subject[2])):
            times = joined[turn.number, place]
            cut_off = not times and world.flows[turn.subject[2][place][0]].terminated
            world.check(
                times == 1 or cut_off, "all or nothing", turn, f"committed, and its call {place} did {times} times"
            )
    await check_letters(world)
