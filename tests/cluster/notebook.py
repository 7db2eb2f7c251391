"""A partition for tests, which workers import."""

import os

import numpy as np

from tailrace.state import stateful
from tailrace.state.parts import Part


class Notebook:
    """It remembers numbers in their order, so a call that is lost or repeated shows."""

    def __init__(self, site):
        self._site, self._pages = site, []

    @property
    def nbytes(self):
        return stateful.weigh(self._pages)

    def write(self, numbers):
        self._pages.append(Part(np.array(numbers)))
        return len(self._pages)

    def read(self):
        return [int(number) for page in self._pages for number in page.contents[0]]

    def copy_from(self, lineage):
        self.write(self._site.revive(lineage).read())

    def query(self, sql):
        return self._site.connect("UTC").query(sql).to_pylist()

    def crash(self):
        os._exit(1)

    def save(self):
        return dict(stateful.save(self._pages))

    def restore(self, saved):
        self._pages = stateful.restore([None] * saved[""][0][0].as_py(), saved)
