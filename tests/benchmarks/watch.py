"""How long `tdref watch` takes to judge a small script, from the command's start to its report.

Run `python -m tests.benchmarks.watch`. It prints the table in docs/watch.md.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CASES = {
    "ppo": "PPO",
    "ppo: time limits end": "PPO with a named fault",
    "dqn": "DQN",
    "c51": "C51",
    "sac": "SAC",
    "shaped": "PPO with shaped rewards",
    "no values": "PPO with a bug that has no name",
    "munchausen": "Munchausen DQN, which tdref does not know",
}
REPEATS = 3
REPOSITORY = Path(__file__).parents[2]


def timed_verdict(case):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(
            f"import sys\nsys.path.append({str(REPOSITORY)!r})\n"
            f"from tests.watch.cases import CASES\nCASES.pop({case!r}).script()\n"
        )
        command = [sys.executable, "-m", "tdref", "watch", "--json", "train.py"]
        start = time.perf_counter()
        printed = subprocess.run(command, cwd=folder, capture_output=True, check=False).stdout
        return time.perf_counter() - start, json.loads(printed)["verdict"]


if __name__ == "__main__":
    print("| Script | Verdict | Seconds |\n|---|---|--:|")
    for case, title in CASES.items():
        seconds, verdict = min(timed_verdict(case) for _ in range(REPEATS))
        print(f"| {title} | {verdict} | {seconds:.1f} |", flush=True)
