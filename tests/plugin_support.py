"""Plug-ins for tests."""


def table(plugin_class, **options):
    """The config's table for a class of a module that can be imported."""
    return {plugin_class.name: {"class": f"{plugin_class.__module__}:{plugin_class.__name__}", "options": options}}


class Picks:
    name = "picks"

    def __init__(self, items=("item5", "item6", "item7")):
        self.items = items

    def recall(self, request, n):
        return {item: 1 / rank for rank, item in enumerate(self.items[:n], 1)}


class Drop:
    name = "drop"

    def __init__(self, items=()):
        self.items = items

    def rerank(self, request, entries):
        return (entry for entry in entries if entry.item not in self.items)


class Broken:
    name = "broken"

    def rerank(self, request, entries):
        raise RuntimeError("out of order")
