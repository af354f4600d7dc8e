"""What every command owes the shell: its streams, its files and its exit."""

import json
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tdref.cli import main
from tdref.files import replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pipes, links and signals")
TDREF = [sys.executable, "-m", "tdref"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
VECTORS = ["vectors", "--against", "td_errors"]

NOISY = """
import atexit, ctypes, os, sys
atexit.register(print, "from an exit handler")
os.system("echo from a child")
ctypes.CDLL(None).printf(b"from C")
def errors(rewards, values, next_values, gamma, terminated):
    os.write(1, b"from the descriptor")
    print("from the first stream", file=sys.__stdout__)
    return rewards + gamma * next_values * ~terminated - values
"""
STUCK = """
import sys, time
def errors(rewards, values, next_values, gamma, terminated):
    print("started", file=sys.stderr, flush=True)
    time.sleep(60)
"""


def checking(source, folder):
    (folder / "subject.py").write_text(source)
    arguments = ["check", f"{folder}/subject.py:errors", "--against", "td_errors", "--json"]
    return subprocess.Popen([*TDREF, *arguments], **PIPES)


def test_json_stands_alone_however_the_subject_prints(tmp_path):
    output, errors = checking(NOISY, tmp_path).communicate()
    assert json.loads(output)["verdict"] == "pass"
    for place in ("an exit handler", "a child", "C", "the descriptor", "the first stream"):
        assert f"from {place}" in errors


@pytest.mark.slow
def test_an_interrupt_leaves_one_object_and_no_traceback(tmp_path):
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = checking(STUCK, tmp_path)
    signal.signal(signal.SIGINT, before)
    assert process.stderr.readline() == "started\n"
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate()
    assert (process.returncode, json.loads(output)) == (130, {"error": "interrupted"})
    assert errors == "tdref check: interrupted\n"


@pytest.mark.first_by_default
@pytest.mark.parametrize("arguments", [VECTORS, ["demo", "--json"]], ids=["long", "short"])
def test_a_reader_that_stops_first_causes_no_message(arguments):
    process = subprocess.Popen([*TDREF, *arguments], **PIPES)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_vectors_go_through_a_link(tmp_path):
    link, file = tmp_path / "link.json", tmp_path / "file.json"
    file.touch(0o600)
    link.symlink_to(file)
    assert main([*VECTORS, "--output", str(link)]) == 0
    assert link.is_symlink() and json.loads(file.read_text())["version"] == 1
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def write(path, text):
    with replacing(path) as draft:
        draft.write_text(text)


def test_a_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(pipe.read_text)
        write(pipe, "whole")
    assert read.result() == "whole" and pipe.is_fifo()


def test_a_device_is_written_to():
    reader, terminal = os.openpty()
    write(os.ttyname(terminal), "whole")
    assert os.read(reader, 9) == b"whole"


def test_a_file_behind_a_descriptor_keeps_what_it_holds(tmp_path):
    with (tmp_path / "log").open("a") as log:
        print("before", file=log, flush=True)
        write(f"/dev/fd/{log.fileno()}", "whole")
    assert (tmp_path / "log").read_text() == "before\nwhole"


def test_more_episodes_than_fit_in_memory_are_refused(capsys):
    assert main(["train", "CliffWalking-v1", "--method", "sarsa", "--episodes", "100000000"]) == 2
    assert "past the limit of 10,000,000" in capsys.readouterr().err


@pytest.mark.slow
def test_the_documented_environment_trains(capsys):
    assert main(["train", "CliffWalking-v1", "--method", "sarsa", "--episodes", "5"]) == 0
    assert "sarsa on CliffWalking-v1" in capsys.readouterr().out
