"""Virtual time. Each process has an event loop of its own, so that one can be frozen between any two callbacks."""

import asyncio
import contextvars
import heapq
from collections import deque
from itertools import count

EPOCH = 1_800_000_000.0


class Callback:
    __slots__ = ("args", "context", "function", "process")

    def __init__(self, process, function, args, context):
        self.process = process
        self.function = function
        self.args = args
        self.context = context

    def cancel(self):
        self.function = None


class Clock:
    def __init__(self):
        self.now = EPOCH
        self.running = True
        self.ready = deque()
        self.processes = []
        self._timers = []
        self._order = count()

    def after(self, seconds, function, *args):
        """For the server, which is no process and never stops."""
        return self.at(self.now + seconds, Callback(None, function, args, None))

    def at(self, moment, callback):
        heapq.heappush(self._timers, (moment, next(self._order), callback))
        return callback

    def run(self, most):
        """Until `running` is cleared or nothing is left. False if that takes more than `most` callbacks."""
        ready, timers, current = self.ready, self._timers, None
        try:
            for _ in range(most):
                if not self.running or not (ready or timers):
                    return True
                if ready:
                    callback = ready.popleft()
                else:
                    moment, _, callback = heapq.heappop(timers)
                    if callback.function and moment > self.now:
                        self.now = moment
                process = callback.process
                if callback.function is None:
                    continue
                if process is None:
                    callback.function(*callback.args)
                elif process.frozen:
                    process.missed.append(callback)
                else:
                    if process is not current:
                        asyncio._set_running_loop(current := process)
                    callback.context.run(callback.function, *callback.args)
                    process.fuse -= 1
                    if not process.fuse:
                        process.blow()
            return False
        finally:
            asyncio._set_running_loop(None)

    def unwind(self):
        """Ends every task, which would otherwise run its `finally` clauses whenever it is collected."""
        for process in self.processes:
            process.fuse = -1
            process.thaw()
        self.running = True
        self.at = lambda moment, callback: callback
        self._timers.clear()
        while tasks := [task for process in self.processes for task in process.tasks if not task.done()]:
            for task in tasks:
                task.cancel()
            self.run(100_000)


class Process(asyncio.AbstractEventLoop):
    def __init__(self, clock):
        self.clock = clock
        self.frozen = False
        self.missed = []
        self.tasks = []
        self.fuse = -1  # `blow` is called after this many more callbacks
        clock.processes.append(self)

    def blow(self):
        raise NotImplementedError

    def thaw(self):
        self.frozen = False
        self.clock.ready += self.missed
        self.missed = []

    def time(self):
        return self.clock.now

    def call_soon(self, function, *args, context=None):
        callback = Callback(self, function, args, contextvars.copy_context() if context is None else context)
        self.clock.ready.append(callback)
        return callback

    call_soon_threadsafe = call_soon

    def call_at(self, when, function, *args, context=None):
        context = contextvars.copy_context() if context is None else context
        return self.clock.at(when, Callback(self, function, args, context))

    def call_later(self, delay, function, *args, context=None):
        return self.call_at(self.clock.now + delay, function, *args, context=context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        self.tasks.append(asyncio.Task(coroutine, loop=self, **options))
        return self.tasks[-1]

    def run_in_executor(self, executor, function, *args):
        async def in_thread():
            await asyncio.sleep(0.001)
            return function(*args)

        return self.create_task(in_thread())

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the collector gets here, at no fixed time. The checkers look at the tasks themselves."""
