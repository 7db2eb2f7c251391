r"""Runs each file in scripts/ against a server of its own.

A script is SQL statements, each ending a line with `;`, and these commands:

    \send       the lines up to \end go to the ingress port
    \copy SQL   the lines up to \end go to that COPY FROM STDIN
    \restart    stop the server, and start it on the same data
    \crash      the same, with SIGKILL
    \session N  go on in connection N

What a step must give follows it. Anything more or less fails the script.

    > a|b|NULL          a row, or a line of the ingress port's answer; `...` matches any text
    = INSERT 0 2        the command tag, if the script cares
    ~ some words        a notice or warning that has these words
    ! 42P01 some words  an error
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

import psycopg
import pytest

from tests.harness import text_rows

# Nearly every time window brings this one, so a script need not repeat it.
USUAL_NOTICE = "stays open until"
SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.sql"))


@dataclass
class Step:
    line: int
    text: str
    expected: list[str] = field(default_factory=list)


def read_steps(path):
    steps, lines = [], enumerate(path.read_text().splitlines(), 1)
    for number, line in lines:
        if line[:2] in ("> ", "= ", "~ ", "! ") or line == ">":
            steps[-1].expected.append(line)
        elif line and not line.startswith("--"):
            ending = "\\end" if line.startswith(("\\send", "\\copy ")) else "" if line.startswith("\\") else ";"
            while not line.endswith(ending):
                line += "\n" + next(lines)[1]
            steps.append(Step(number, line))
    return steps


class Player:
    def __init__(self, server):
        self.server = server
        self.connections = {}
        self.session = "1"
        self.notices = []

    def play(self, step):
        command, _, rest = step.text.partition("\n")
        if command == "\\send":
            return [f"> {line}" for line in self.server.send(rest.removesuffix("\\end"))]
        if command in ("\\restart", "\\crash"):
            self.server.stop() if command == "\\restart" else self.server.kill()
            self.close()
            self.server.start()
        elif command.startswith("\\session "):
            self.session = command.split()[1]
        else:
            return self.execute(step)
        return []

    def execute(self, step):
        if self.session not in self.connections:
            self.connections[self.session] = self.server.connect()
            self.connections[self.session].add_notice_handler(lambda n: self.notices.append(f"~ {n.message_primary}"))
        self.notices.clear()
        try:
            cursor = self.connections[self.session].cursor()
            if step.text.startswith("\\copy "):
                statement, _, data = step.text.removeprefix("\\copy ").removesuffix("\\end").partition("\n")
                with cursor.copy(statement) as copy:
                    copy.write(data)
                return [*self.notices, f"= COPY {cursor.rowcount}"]
            cursor.execute(step.text, prepare=False)
        except psycopg.Error as error:
            return [*self.notices, f"! {error.sqlstate} {error.diag.message_primary} {error.diag.message_hint or ''}"]
        if not any(USUAL_NOTICE in line for line in step.expected):
            self.notices[:] = [notice for notice in self.notices if USUAL_NOTICE not in notice]
        rows = ["> " + "|".join("NULL" if cell is None else cell for cell in row) for row in text_rows(cursor)]
        tag = [f"= {cursor.statusmessage}"] * any(line.startswith("= ") for line in step.expected)
        return [*self.notices, *rows, *tag]

    def close(self):
        while self.connections:
            self.connections.popitem()[1].close()


def matches(expected, got):
    if expected[0] in "~!":
        head, words = (expected[:2], expected[2:]) if expected[0] == "~" else (expected[:7], expected[8:])
        expected = f"{head}...{words}..."
    return re.fullmatch(".*".join(map(re.escape, expected.split("..."))), got.rstrip(), re.DOTALL)


def as_case(path):
    restarts = sum(step.text in ("\\restart", "\\crash") for step in read_steps(path))
    return pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if restarts > 2 else [])


@pytest.mark.parametrize("path", [*map(as_case, SCRIPTS)])
def test_script(path, server):
    player, faults = Player(server), []
    for step in read_steps(path):
        got = player.play(step)
        if len(got) != len(step.expected) or not all(map(matches, step.expected, got)):
            faults += [f"{path.name}:{step.line}: {step.text}", "expected:", *step.expected, "got:", *got, ""]
    player.close()
    server.stop()
    if faults or "Traceback" in server.log.read_text():
        pytest.fail("\n".join([*faults, server.log.read_text()]), pytrace=False)
