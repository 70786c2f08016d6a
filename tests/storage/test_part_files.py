"""A save removes the part files of killed saves, and no others."""

import subprocess
import sys

import mnarformula
from mnarformula.files import written_atomically

# The package's own __init__ is passed over, since it takes seconds to import.
WRITER = """
import sys, types
from pathlib import Path
sys.modules["mnarformula"] = package = types.ModuleType("mnarformula")
package.__path__ = [sys.argv[1]]
from mnarformula.files import written_atomically
with written_atomically(Path(sys.argv[2])) as draft:
    draft.write_text("rows")
    print("writing", flush=True)
    input()
"""


def writing(path):
    command = [sys.executable, "-c", WRITER, *mnarformula.__path__, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    assert process.stdout.readline() == "writing\n"
    return process


def write(path, text):
    with written_atomically(path) as draft:
        draft.write_text(text)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_next_save_removes_what_a_killed_one_left(tmp_path):
    (tmp_path / ".notes.part").write_text("the user's")
    with writing(tmp_path / "killed") as process:
        process.kill()
    assert "rows" in contents(tmp_path).values()
    write(tmp_path / "next", "new")
    assert contents(tmp_path) == {"next": "new", ".notes.part": "the user's"}


def test_saves_that_are_under_way_finish(tmp_path):
    with writing(tmp_path / "other process") as process, written_atomically(tmp_path / "this one") as draft:
        draft.write_text("ours")
        write(tmp_path / "next", "new")
        process.communicate("\n")
    assert contents(tmp_path) == {"other process": "rows", "this one": "ours", "next": "new"}
