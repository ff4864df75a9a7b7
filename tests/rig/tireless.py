"""A stand-in for a model that gives any number of threads something to do."""

import itertools
import json
import threading

from tests.rig.model import APIS, Model, Use


class Tireless(Model):
    """In each turn it uses one tool, and then answers. `choose` makes that use from a number, which is new each time.

    In a thread's later turns it repeats its first use, as a real model may after a crash or a late yes.
    """

    def __init__(self, choose):
        super().__init__()
        self._choose, self._numbers, self._lock = choose, itertools.count(), threading.Lock()

    def table(self):
        return super().table(*APIS["chat"])

    def answer(self, request, out):
        with self._lock:
            self.received[:] = [request]  # A long run would otherwise keep them all.
            self.script[:] = [lambda _: self._next_use_or_answer(request.json["messages"])]
            super().answer(request, out)

    def _next_use_or_answer(self, messages):
        if messages[-1]["role"] == "tool":
            return f"Done: {messages[-1]['content']}"
        earlier = [call["function"] for message in messages for call in message.get("tool_calls", ())]
        if earlier:
            return Use(earlier[0]["name"], json.loads(earlier[0]["arguments"]))
        return self._choose(next(self._numbers))
