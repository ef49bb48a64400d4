import asyncio


class PacedModel:
    """Echoes the last message. It stops before the last word until the test calls `finish` or `fail`."""

    def __init__(self):
        self.asked = []
        self.abandoned = 0
        self._endings = asyncio.Queue()

    def finish(self):
        self._endings.put_nowait(None)

    def fail(self):
        self._endings.put_nowait(ConnectionError("the model is down"))

    async def reply(self, lines):
        self.asked.append(lines[-1].text)
        yield "Echo: "
        yield lines[-1].text
        try:
            error = await self._endings.get()
        except asyncio.CancelledError:
            self.abandoned += 1
            raise
        if error:
            raise error
        yield " Done."
