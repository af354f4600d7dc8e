"""`watch` never changes the user's files. Every test compares the disk before and after."""

import io
import json
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import tdref
from tdref.cli import main
from tdref.oracle.watch.sandbox import confinement
from tdref.oracle.watch.sandbox.project_copy import ProjectCopy
from tests.watch.projects import disk_state, write_large_file, write_project
from tests.watch.running import any_report

pytest.importorskip("gymnasium"), pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(
    bool(confinement.why_unavailable([])), reason="this system cannot refuse writes"
)
ROOT = Path(tdref.__file__).parents[1]
GIGABYTE = 2**30

WAYS_TO_SAVE = {
    "rename, then save": """
from safetensors.torch import save_file
os.rename("best.safetensors", "backup.safetensors")
save_file({"w": torch.ones(1)}, "best.safetensors")
assert Path("backup.safetensors").read_text() == "mine"
""",
    "numpy, tar and bz2": """
import bz2, tarfile
np.savetxt("returns.txt", np.zeros(3))
with tarfile.open("runs.tar", "w") as archive:
    archive.add("returns.txt")
with bz2.open("log.bz2", "wb") as log:
    log.write(b"planted")
""",
    "a database, removed and made again": """
import sqlite3
for _ in range(2):
    database = sqlite3.connect("runs.db")
    database.execute("create table returns (value)")
    database.close()
    os.remove("runs.db")
""",
    "a shell": """
os.system("rm -rf logs")
assert not os.path.exists("logs")
os.mkdir("logs")
""",
    "after the verdict": """
import threading, weakref
class Saver:
    def __del__(self):
        Path("model.pt").write_text("planted")
def save_forever():
    while True:
        Path("train.log").write_text("planted")
        time.sleep(0.05)
saver = Saver()
Saver()
weakref.finalize(saver, os.remove, "model.pt")
atexit.register(shutil.rmtree, "logs")
threading.Thread(target=save_forever).start()
""",
    "lists what it saved": """
os.makedirs("runs/a")
torch.save(make_critic(), Path(__file__).resolve().parent / "runs/a/1.pt")
assert [path.name for path in Path("runs").rglob("*.pt")] == ["1.pt"]
torch.load("runs/a/1.pt", weights_only=False)
""",
    "beside the project, and at home": """
import tempfile
os.mkdir("../results")
(Path.home() / "notes.txt").write_text("planted")
tempfile.mkdtemp()
""",
}


def test_ordinary_ways_to_save_change_nothing(watch_script):
    report = watch_script("".join(WAYS_TO_SAVE.values()) + "train()")
    assert report["passed"], report["text"]


@pytest.mark.peers
def test_c_libraries_change_nothing(watch_script):
    report = watch_script("""
        import cv2, h5py
        with h5py.File("data.h5", "w") as file:
            file["returns"] = np.zeros(3)
        assert cv2.imwrite("frame.png", np.zeros((4, 4), np.uint8))
        train()
    """)
    assert report["passed"], report["text"]


@pytest.mark.parametrize(
    "write",
    [
        "torch.save(make_critic(), path)",
        "open(path, 'a')",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.rename(path, 'moved.pt')",
        "import safetensors.torch; safetensors.torch.save_file({}, path)",
        "import sqlite3; sqlite3.connect(path + '.db').execute('create table t (x)')",
    ],
)
@pytest.mark.first_by_default
def test_a_write_to_an_absolute_path_is_refused_and_named(write, watch_script, project):
    path = project.parent / "outside" / "model.pt"
    report = watch_script(f"path = {str(path)!r}\n{write}\ntrain()")
    assert report["verdict"] == "inconclusive"
    assert f"tried to write to {path}" in report["doubts"][0]["reason"], report["text"]
    assert "relative path" in report["doubts"][0]["remedy"]


@pytest.mark.slow
def test_a_refusal_that_the_script_ignores_leaves_its_verdict(watch_script, project):
    report = watch_script(f"os.system('rm -rf {project.parent}/outside')\ntrain()")
    assert report["passed"], report["text"]


def test_links_and_absolute_arguments_lead_into_the_copy(watch_script, project):
    (project / "checkpoints").symlink_to(project.parent / "outside")
    (project / "latest.pt").symlink_to(project / "model.pt")
    script = """
        assert Path("checkpoints/model.pt").read_text() == "mine"
        torch.save(make_critic(), "checkpoints/model.pt")
        Path("latest.pt").write_text("planted")
        assert Path("model.pt").read_text() == "planted"
        Path(sys.argv[1].removeprefix("--log=")).write_text("planted")
        train()
    """
    report = watch_script(script, arguments=[f"--log={project}/train.log"])
    assert report["passed"], report["text"]


@pytest.mark.slow
def test_large_files_can_be_read_and_overwritten(watch_script, project):
    write_large_file(project / "data" / "replay.bin", 10 * GIGABYTE)
    write_large_file(project / "large.pt", 20 * 2**20)
    report = watch_script("""
        assert open("data/replay.bin", "rb").read(4) == b"mine"
        assert os.path.getsize("data/replay.bin") == 10 * 2**30
        torch.save(make_critic(), "large.pt")
        train()
    """)
    assert report["passed"], report["text"]


def test_the_size_of_the_copy_is_bounded(tmp_path):
    project = tmp_path / "project"
    for index in range(100):
        write_large_file(project / "checkpoints" / f"{index}.pt", 3 * 2**20)
    write_large_file(project / "replay.bin", 10 * GIGABYTE)
    for index in range(2000):
        write_large_file(project / "frames" / f"{index}.png", 4)
    root = tmp_path / "temporary" / "root"
    copy = ProjectCopy(root, [project], [], use_links=True).path_in_copy(project)

    copied = [path for path in disk_state(copy) if not path.is_symlink()]
    assert len(copied) < 30 and sum(path.stat().st_size for path in copied) < 65 * 2**20
    assert len(list((copy / "frames").iterdir())) == 2000


@pytest.mark.parametrize(
    ("ending", "options", "reason"),
    [
        ("time.sleep(600)", ["--timeout", "2"], "was stopped after 2 s"),
        ("raise KeyError('key')", [], "KeyError"),
        ("os.kill(os.getpid(), 11)", [], "killed by signal 11"),
    ],
)
@pytest.mark.first_by_default
def test_a_hang_or_a_crash_changes_nothing(ending, options, reason, watch_script):
    report = watch_script(f"torch.save(1, 'model.pt')\n{ending}", *options)
    assert report["verdict"] == "inconclusive" and reason in report["doubts"][0]["reason"]


_WAITS = """
import os, subprocess, sys, time
open("model.pt", "w").write("planted")
helper = subprocess.Popen(["sleep", "600"], start_new_session=True)
print(os.getpid(), helper.pid, flush=True)
time.sleep(600)
"""


def start_command(*words):
    command = [sys.executable, "-m", "tdref", "watch", *words]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # A job in the background inherits an ignored SIGINT.
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    return subprocess.Popen(command, env=environment, text=True, preexec_fn=restore, **pipes)


def has_ended(pid):
    for _ in range(100):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)]
)
@pytest.mark.slow
def test_a_signal_leaves_no_file_and_no_process(number, status, project):
    write_project(project)
    (project / "train.py").write_text(_WAITS)
    before = disk_state(project.parent)
    command = start_command("train.py")
    pids = [int(word) for word in command.stdout.readline().split()]
    command.send_signal(number)
    command.communicate(timeout=60)
    assert command.returncode == status
    assert len(pids) == 2 and all(map(has_ended, pids))
    assert disk_state(project.parent) == before


@pytest.mark.slow
def test_the_script_ends_if_tdref_is_killed(project):
    (project / "train.py").write_text(_WAITS.replace(", start_new_session=True", ""))
    command = start_command("train.py")
    pids = [int(word) for word in command.stdout.readline().split()]
    command.kill()
    command.communicate(timeout=60)
    assert len(pids) == 2 and all(map(has_ended, pids))


@pytest.mark.slow
def test_the_real_command_prints_json_alone_and_imports_no_torch(project):
    write_project(
        project, "print('from Python'), os.write(1, b'from C'), torch.save(1, 'model.pt')\ntrain()"
    )
    before = disk_state(project.parent)
    code = (
        "import sys; from tdref.cli import main; main(['watch', '--json', '-m', 'train']); "
        "assert not {'torch', 'gymnasium', 'jax'} & sys.modules.keys()"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr
    assert json.loads(run.stdout)["passed"]
    assert b"from Python" in run.stderr and b"from C" in run.stderr
    assert disk_state(project.parent) == before


def test_a_watched_function_changes_no_file_and_no_object(project, monkeypatch):
    import gymnasium
    import torch
    from torch import save

    write_project(project)
    notebook = {"__name__": "a_notebook"}
    exec((project / "train.py").read_text(), notebook)
    exec("class Agent:\n    pass", notebook)
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", gymnasium.spec("CartPole-v1").entry_point)
    monkeypatch.setitem(gymnasium.registry, "Mine-v0", spec)
    critic, handler = notebook["make_critic"](), logging.FileHandler("train.log")
    weights = [weight.clone() for weight in critic.parameters()]
    run_training, agent_class = notebook["train"], notebook["Agent"]

    with open("returns.txt", "a") as returns:

        def train():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            logging.getLogger().addHandler(handler)
            logging.error("planted")
            print("planted", file=returns, flush=True)
            save(critic, project / "model.pt")
            pickle.dumps(agent_class())
            critic[0].bias.data += 1
            run_training(critic, gymnasium.make("Mine-v0", max_episode_steps=30))

        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        before = disk_state(project.parent)
        report = any_report(train)
    handler.close()
    assert report.passed, str(report)
    assert disk_state(project.parent) == before
    assert all(map(torch.equal, critic.parameters(), weights))
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


def test_an_object_that_cannot_be_sent_is_explained(project):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"lock.*Create that object inside the function"):
        tdref.watch(lambda: lock.acquire())
    assert not os.listdir(project.parent / "temporary")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def no_protection(monkeypatch):
    monkeypatch.setattr(confinement, "why_unavailable", lambda folders: "it is a test")


@pytest.mark.parametrize("stdin", [io.StringIO("y\n"), Terminal("\n"), Terminal("no\n")])
def test_without_protection_nothing_runs_until_the_user_agrees(
    stdin, no_protection, project, monkeypatch, capsys
):
    write_project(project, "print('it ran')")
    monkeypatch.setattr(sys, "stdin", stdin)
    assert main(["watch", "train.py"]) == 2
    printed = capsys.readouterr()
    assert "it ran" not in printed.out and "--unconfined" in printed.err
    with pytest.raises(PermissionError, match="unconfined=True"):
        tdref.watch(print)


@pytest.mark.slow
def test_without_protection_the_script_runs_in_a_copy_with_no_links(
    no_protection, watch_script, project, monkeypatch
):
    monkeypatch.setattr(sys, "stdin", Terminal("y\n"))
    write_large_file(project / "large.pt", 20 * 2**20)
    write_large_file(project / "needed.bin", 20 * 2**20)
    (project / "checkpoints").symlink_to(project.parent / "outside")
    report = watch_script("""
        assert open("needed.bin", "rb").read(4) == b"mine"
        assert not any(path.is_symlink() for path in Path().iterdir())
        for name in ("model.pt", "large.pt", "checkpoints/model.pt"):
            open(name, "w").write("planted")
        train()
    """)
    assert report["passed"], report["text"]


def test_macos_gets_the_folder_as_a_parameter_and_not_as_a_rule(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    *start, profile = confinement.command_prefix(Path('/tmp/a") (allow'))
    assert start == ["/usr/bin/sandbox-exec", "-D", 'FOLDER=/tmp/a") (allow', "-p"]
    assert "(deny file-write*)" in profile and "/tmp" not in profile


@pytest.mark.slow
def test_a_failed_cleanup_does_not_lose_the_report(project, monkeypatch):
    def refuse(path, *, dir_fd=None):
        raise PermissionError("the file is open in another process")

    monkeypatch.setattr(os, "rmdir", refuse)
    assert "without stepping" in str(any_report(print))
