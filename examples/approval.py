"""An expense that waits a day for a decision, which comes by signal or through an RPC."""

from pydantic import BaseModel

from flowpost import Attribute, Channel, Decision, Flow, Timer, graceful_complete, query, rpc, step


class Expense(BaseModel):
    amount: int


class Approval(Flow[Expense, str]):
    decisions = Channel(str)
    calls = Attribute(int, default=0)

    @step(start=True, wait_for=decisions.for_one() | Timer(hours=24))
    def review(self, expense: Expense) -> Decision:
        if self.context.timer_fired:
            return graceful_complete("timed out")
        return graceful_complete(self.decisions.results[0])

    @rpc
    def approve(self, by: str) -> int:
        self.calls += 1
        self.decisions.publish(f"approved by {by}")
        return self.calls

    @query
    def call_count(self) -> int:
        return self.calls
