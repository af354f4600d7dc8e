"""Files as people save them, slips in the call, and what the report and the command give back."""

import json
import pathlib
import re
import runpy
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import tdref
from tdref.cli import main
from tdref.oracle.audit import formats
from tests.audit.runs import GAMMA, LAM, SCALARS, advantages, collect, outcome, saved
from tests.benchmarks import audit as benchmark

RECIPES = pathlib.Path(__file__).parents[2] / "docs" / "recipes"
RUN, UNLIMITED = collect(), collect(truncations=0)
needs_safe_torch = pytest.mark.skipif(torch.__version__ < "2.10", reason="a .pt is refused")
RIGHT, WRONG = saved(RUN), saved(RUN, "truncation-as-termination")


class Trap:
    """Unpickling this creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def without(rollout, *names):
    return {name: array for name, array in rollout.items() if name not in names}


def tensors(rollout):
    return {name: torch.tensor(array) for name, array in rollout.items()}


def test_a_mismatch_is_raised_with_its_report():
    assert isinstance(tdref.audit(**RIGHT, **SCALARS, time_axis=0), tdref.Audit)
    with pytest.raises(tdref.Mismatch, match="truncation-as-termination: a time limit") as raised:
        tdref.audit(**WRONG, time_axis=0)
    report = raised.value.report
    assert (report.wrong == RUN["truncated"] & ~RUN["terminated"]).all()
    row = report.first_bad_row
    assert row.index == tuple(np.argwhere(report.wrong)[0])
    assert row.got == WRONG["advantages"][row.index]
    assert row.expected == pytest.approx(RIGHT["advantages"][row.index], abs=row.allowance)


def test_a_pass_says_what_was_never_exercised():
    report = outcome(saved(collect(terminations=0, truncations=0), lam=1), gamma=GAMMA, lam=1)
    assert report.not_covered == ["terminations", "time limits"]
    assert {"terminal-bootstrap", "first-hop-missing-lambda"} <= set(report.undetectable)
    assert "stale-last-value" not in report.undetectable
    assert "Not covered: terminations; time limits." in str(report)


@pytest.mark.parametrize(
    ("arrange", "time_axis"),
    [
        (lambda a: a.T, 1),
        (lambda a: a.T, -1),
        (lambda a: a[..., None], 0),
        (lambda a: a.T[..., None], -2),
        (lambda a: a.reshape(96, 2, 2).transpose(1, 0, 2), 1),
        (lambda a: a[:, 1], None),
        (lambda a: a[:, 1:2], None),
        (lambda a: a.astype(np.float64), 0),
        (lambda a: a.astype(np.uint8) if a.dtype == bool else a.astype(">f4"), 0),
        (lambda a: a if a.dtype == bool else a[..., None], 0),
        (lambda a: a.tolist(), 0),
        (lambda a: torch.tensor(a, dtype=torch.float32, requires_grad=True), 0),
    ],
)
def test_any_arrangement_gives_the_same_result(arrange, time_axis):
    report = outcome({name: arrange(array) for name, array in WRONG.items()}, time_axis)
    assert (report.faults, report.gamma, report.lam) == (["truncation-as-termination"], GAMMA, LAM)
    limits = torch.as_tensor(arrange(RUN["truncated"] & ~RUN["terminated"])).detach().numpy()
    assert (report.wrong.squeeze() == limits.squeeze()).all()
    assert report.wrong[report.first_bad_row.index]


def test_unread_entries_may_be_nan_and_inputs_are_left_alone():
    finals = np.where(RUN["truncated"] & ~RUN["terminated"], RUN["next_values"], np.nan)
    rollout = RIGHT | {"next_values": finals, "last_value": RUN["last_value"]}
    rollout = {name: array.copy() for name, array in rollout.items()}
    for array in rollout.values():
        array.flags.writeable = False
    report = outcome(rollout, **SCALARS)
    assert report.passed
    assert not report.unverifiable.any()


def test_other_names_and_nested_keys():
    rollout = without(RIGHT, "rewards", "values") | {"v": RUN["values"]}
    rollout["next"] = {"reward": RUN["rewards"]}
    with pytest.raises(ValueError, match=re.escape("--names rewards=next.reward")):
        outcome(rollout)
    assert outcome(rollout, names={"rewards": "next.reward", "values": "v"}, **SCALARS).passed
    with pytest.raises(ValueError, match="--names values=v"):
        outcome(rollout, names={"v": "values"})
    with pytest.raises(ValueError, match="has no `rew`"):
        outcome(rollout, names={"rewards": "rew"})


def test_npz_with_scalars_and_keys_that_would_need_unpickling(tmp_path):
    path, infos = tmp_path / "run.npz", np.array([Trap(tmp_path / "ran")])
    scalars = {"gamma": np.float32(GAMMA), "lam": [LAM], "time_axis": 0}
    np.savez_compressed(path, **RIGHT, **scalars, infos=infos)
    report = tdref.audit(path)
    assert (report.gamma, report.lam, report.recovered) == (GAMMA, LAM, [])
    assert not outcome(path, gamma=0.9).passed

    np.savez(path, **RIGHT | {"rewards": infos})
    with pytest.raises(ValueError, match="cannot read"):
        outcome(path)
    assert not (tmp_path / "ran").exists()


def test_bfloat16_in_an_npz(tmp_path):
    narrow = {k: v if v.dtype == bool else v.astype(ml_dtypes.bfloat16) for k, v in WRONG.items()}
    np.savez(tmp_path / "run.npz", **narrow)
    assert outcome(tmp_path / "run.npz").faults == ["truncation-as-termination"]


@needs_safe_torch
def test_pt_from_a_gpu(tmp_path, monkeypatch):
    rollout = tensors(RIGHT) | {"gamma": GAMMA, "env": "CartPole-v1"}
    rollout["values"].requires_grad_()
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
    torch.save(rollout, tmp_path / "run.pt")
    with zipfile.ZipFile(tmp_path / "run.pt") as archive:
        assert b"cuda:7" in archive.read("run/data.pkl")
    assert outcome(tmp_path / "run.pt").recovered == ["lam"]


@needs_safe_torch
def test_pt_is_never_unpickled(tmp_path):
    torch.save(tensors(RIGHT) | {"agent": Trap(tmp_path / "ran")}, tmp_path / "run.pt")
    with pytest.raises(ValueError, match=r"only unpickling could rebuild \(.*open\)"):
        outcome(tmp_path / "run.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["run.npz", pytest.param("run.pt", marks=needs_safe_torch)])
def test_damaged_and_oversized_files(tmp_path, monkeypatch, name):
    path = tmp_path / name
    if name == "run.npz":
        np.savez_compressed(path, **RIGHT | {"rewards": np.zeros(10**5)})
    else:
        torch.save(tensors(RIGHT | {"rewards": np.zeros(10**5)}), path)
    whole = path.read_bytes()
    for damaged in (b"", b"rewards,values\n", whole[:-200], whole[:80] + bytes(400) + whole[480:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="cannot read"):
            outcome(path)

    path.write_bytes(whole)
    monkeypatch.setattr(formats, "MAX_BYTES", 10**5)
    monkeypatch.setattr(formats, "_read_npy", None)
    monkeypatch.setattr(torch, "load", None)
    with pytest.raises(ValueError, match="uncompressed, and the limit is 100,000"):
        outcome(path)


@pytest.mark.parametrize(
    ("rollout", "options", "message"),
    [
        (without(RIGHT, "advantages"), {}, "no `advantages` or `returns`"),
        (without(RIGHT, "rewards"), {}, "no `rewards`"),
        (without(RIGHT, "values"), {}, "no `values`"),
        (without(RIGHT, "terminated", "truncated") | {"done": 0}, {}, "--names dones=done"),
        (RIGHT, {"time_axis": None}, "time_axis is needed"),
        (RIGHT, {"time_axis": 2}, "time_axis is 2"),
        (RIGHT | {"last_value": RUN["last_value"]}, {"time_axis": 1}, "if time_axis is really 1"),
        (RIGHT | {"values": RUN["values"].T}, {}, r"values has shape \(4, 96\)"),
        (RIGHT | {"terminated": RUN["discounts"]}, {}, "a discount is not a flag"),
        (RIGHT | {"values": RUN["values"] * np.nan}, {}, r"values\[0, 0\] is nan"),
        (RIGHT | {"mask": np.zeros((96, 4))}, {}, "mask keeps no row"),
        ({name: array[:0] for name, array in RIGHT.items()}, {}, "expected from 1 to"),
        (RIGHT | {"advantages": torch.zeros(1).expand(10**6, 10**6)}, {}, "the limit is"),
        (RIGHT | {"cu_seqlens": [0, 96]}, {}, "expected one packed row"),
        ({k: v[:, 0] for k, v in RIGHT.items()} | {"cu_seqlens": [40, 56]}, {}, "rise from 0"),
        ({"rewards": [[1], [1, 2]], "returns": [[1, 2], [1]]}, {}, "differ in length"),
        ({"rewards": [1], "returns": [1]}, {"lam": 0.9}, "no `values`"),
        (RIGHT, {"gamma": 1.5}, "gamma is 1.5"),
        (RIGHT, {"variant": "huber-loss"}, "variant is 'huber-loss'"),
        ("rollout.csv", {}, "expected a .npz, .pt or .safetensors file"),
    ],
)
def test_bad_input_names_its_cause(rollout, options, message):
    with pytest.raises(ValueError, match=message):
        outcome(rollout, **options)


ADVANTAGES = RIGHT["advantages"]
DONES = saved(UNLIMITED, view=("bootstrapped_rewards", "values", "dones", "last_value"))


@pytest.mark.parametrize(
    ("rollout", "options", "hint"),
    [
        (RIGHT, {"time_axis": 1}, "It would pass with time_axis=0."),
        (
            WRONG,
            {"time_axis": 1},
            "Its only fault would be truncation-as-termination with time_axis=0.",
        ),
        (RIGHT, {"gamma": 0.99, "lam": LAM}, f"It would pass with gamma = {GAMMA} and lam = {LAM}"),
        (RIGHT | {"advantages": -ADVANTAGES}, {}, "with its sign flipped"),
        (RIGHT | {"advantages": 0.07 * ADVANTAGES}, {}, "are 0.07 times the right ones, plus 0."),
        (RIGHT | {"advantages": ADVANTAGES + RUN["values"]}, {}, "`advantages` were `returns`"),
        (RIGHT | {"returns": ADVANTAGES}, {}, "It would pass without `returns`, so the fault"),
        (DONES | {"dones": ~DONES["dones"]}, {}, "--names continues=dones"),
        (RIGHT, {"variant": "stale-last-value"}, "It would pass without `variant`."),
    ],
)
@pytest.mark.slow
def test_a_slip_in_the_call_gets_a_hint_and_no_name(rollout, options, hint):
    report = outcome(rollout, **options)
    assert (report.passed, report.faults) == (False, [])
    assert hint in report.hints[0]


def test_swapped_flags_may_be_the_files_or_the_codes():
    report = outcome(RIGHT | {"terminated": RUN["truncated"], "truncated": RUN["terminated"]})
    assert report.faults == ["truncation-as-termination", "terminal-bootstrap"]
    assert "It would pass with `terminated` and `truncated` swapped." in report.hints


@pytest.mark.slow
def test_the_single_file_recipe(capsys):
    runpy.run_path(f"{RECIPES}/audit_single_file.py")
    assert "matches tdref.gae on all 512 rows" in capsys.readouterr().out


def with_numpy(rollout):
    return rollout | {
        "gamma": np.float32(GAMMA),
        "lam": np.array(LAM),
        "uid": np.array(["a"], object),
    }


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "convert", [dict, tensors, lambda r: {k: np.asfortranarray(v) for k, v in r.items()}]
)
@needs_safe_torch
def test_pt_with_numpy_in_it_and_in_the_older_format(tmp_path, is_zip, convert):
    path = tmp_path / "run.pt"
    torch.save(with_numpy(convert(RIGHT)), path, _use_new_zipfile_serialization=is_zip)
    report = tdref.audit(path, time_axis=0)
    assert (report.gamma, report.lam, report.unread) == (GAMMA, LAM, ["uid"])


def test_pt_is_refused_under_a_torch_whose_loader_is_unsafe(tmp_path, monkeypatch):
    torch.save(tensors(RIGHT), tmp_path / "run.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cpu"))
    with pytest.raises(ValueError, match=r"CVE-2026-24747.*torch 2\.10.*np\.savez"):
        outcome(tmp_path / "run.pt")


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_safetensors(tmp_path, dtype):
    rollout = {k: v.to(dtype) if v.is_floating_point() else v for k, v in tensors(WRONG).items()}
    rollout |= {"time_axis": torch.tensor(0), "truncated": rollout["truncated"].byte()}
    safetensors.torch.save_file(rollout, tmp_path / "run.safetensors")
    assert outcome(tmp_path / "run.safetensors", None).faults == ["truncation-as-termination"]


@pytest.mark.parametrize(
    "holder", ["lists", "tensors", "npz", pytest.param("pt", marks=needs_safe_torch)]
)
def test_ragged_lists_of_tokens(tmp_path, holder):
    def audit(last):
        batch = {
            "rewards": [[0, 0, 1], [2]],
            "values": [[0.5] * 3, [1]],
            "advantages": [[-0.25, 0, 0.5], [last]],
        }
        if holder in ("tensors", "pt"):
            batch = {k: [torch.tensor(row) * 1.0 for row in v] for k, v in batch.items()}
        if holder == "pt":
            torch.save(batch, batch := tmp_path / "run.pt")
        if holder == "npz":
            objects = {k: np.array([np.array(v[0]), v[1]], object) for k, v in batch.items()}
            np.savez(batch := tmp_path / "run.npz", **objects)
        return outcome(batch, None, gamma=0.5, lam=1)

    assert (audit(1).verdict, audit(1).steps) == ("pass", 4)
    assert audit(3).first_bad_row.index == (1, 0)


@pytest.mark.parametrize(
    ("rollout", "remedy"),
    [
        (without(RIGHT, "truncated"), "truncated="),
        (saved(UNLIMITED, view=("rewards", "values")), "terminated="),
    ],
)
def test_missing_flags_are_asked_for(rollout, remedy):
    report = outcome(rollout, **SCALARS)
    assert report.verdict == "inconclusive"
    assert remedy in report.doubts[0].remedy


def test_the_command(tmp_path, capsys):
    def run(*arguments):
        status = main(["audit", *map(str, arguments), "--time-axis", "0", "--json"])
        return status, json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    right, wrong, picture = tmp_path / "right.npz", tmp_path / "$wrong_^$.npz", tmp_path / "a.png"
    np.savez(right, **without(RIGHT, "rewards"), rew=RUN["rewards"])
    np.savez(wrong, **WRONG)
    status, found = run(right, "--names", "rewards=rew", "--gamma", GAMMA)
    assert (status, found["verdict"], found["lam"]) == (3, "inconclusive", LAM)
    status, found = run(right, "--names", "rewards=rew", "--gamma", GAMMA, "--lam", LAM)
    assert (status, found["passed"], found["faults"], found["lam"]) == (0, True, [], LAM)
    status, found = run(wrong, "--plot", picture)
    assert (status, found["faults"], found["gamma"]) == (1, ["truncation-as-termination"], GAMMA)
    assert found["wrong"]["rows"][0] == found["first_bad_row"]["index"]
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert (
        run(wrong, "--variant", "truncation-as-termination", "--gamma", GAMMA, "--lam", LAM)[0] == 0
    )
    np.savez(wrong, **WRONG | {"advantages": ADVANTAGES * np.nan})
    assert run(wrong)[0] == 1
    for arguments in ([right], [tmp_path / "none.npz"], [wrong, "--plot", tmp_path / "no/a.png"]):
        status, found = run(*arguments)
        assert (status, list(found)) == (2, ["error"])


@pytest.mark.slow
def test_memory_grows_no_faster_than_the_steps():
    rows = benchmark.report((40_000, 400_000)).splitlines()[2:]
    small, large = (float(row.split("|")[-2]) for row in rows)
    assert large < 11 * small


@pytest.mark.peers
def test_stable_baselines3_on_cartpole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(f"{RECIPES}/audit_stable_baselines3.py")
    report = tdref.audit("rollout.npz")
    assert (report.gamma, report.lam, report.unverifiable.any()) == (0.9873, 0.9431, False)

    file = dict(np.load("rollout.npz"))
    dones = np.vstack([file["episode_starts"][1:], file["last_done"]]) == 1
    run = {
        "rewards": file["bootstrapped_rewards"],
        "values": file["values"],
        "next_values": np.vstack([file["values"][1:], file["last_value"].T]),
        "terminated": dones,
        "truncated": np.zeros_like(dones),
    }
    for fault in ("episode-boundary-leak", "terminal-bootstrap", "done-flag-off-by-one"):
        planted = advantages(run, fault, gamma=0.9873, lam=0.9431)
        np.savez("copy.npz", **file | {"advantages": planted, "returns": planted + file["values"]})
        report = outcome("copy.npz")
        assert (report.faults, report.gamma, report.lam) == ([fault], 0.9873, 0.9431)
