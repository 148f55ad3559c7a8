"""What a scene works with. A scene supplies what its block assumes, runs it, and checks it."""

import contextlib
import dataclasses
import re
import types

import numpy as np

import gradkv


class Scenes(dict):
    def of(self, page, phrase, workers=2):
        """Marks a function of a Stage as the scene of the page's one block with that phrase."""

        def add(function):
            function.workers = workers
            self[f"docs/{page}.md", phrase] = function
            return function

        return add


class Stage:
    """One worker's."""

    def __init__(self, block):
        self.name = block.page
        self.code = block.text
        if block.language == "diff":
            self.code = "".join(re.findall(r"^[ +](.*\n)", block.text, re.MULTILINE))
        self.code = "\n" * block.line + self.code  # Tracebacks give the page's line numbers.
        self._kv = None

    def connect(self, **options):
        """Gives the block its `kv`."""
        self._kv = gradkv.connect(**options)
        return self._kv

    def run(self, **names):
        """Returns the block's variables."""
        names = {"contextlib": contextlib, "dataclasses": dataclasses, "np": np} | names
        names = {"gradkv": gradkv, "kv": self._kv} | names
        exec(compile(self.code, self.name, "exec"), names)
        return types.SimpleNamespace(**names)

    def close(self):
        if self._kv:
            self._kv.close()
