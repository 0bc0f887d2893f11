"""What to ask of Slurm: the user's options over our defaults, in the forms that submitit needs."""

import math
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from .. import names

MINUTES, CORES = 240, 4
MAX_ARRAY = 1000  # jobs in one array; by default Slurm refuses more than 1,001
GPU_OPTIONS = ("gpus", "gpus_per_node", "gpus_per_task", "num_gpus")
SWITCHES = ("exclusive", "stderr_to_stdout", "use_srun")
TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# The options that are treated here. submitit checks the names of the others.
KNOWN = ("time", "timeout_min", "gres", "cpus_per_task", "cpus_per_gpu", "setup", "teardown", "srun_args")


def _name(typed: str) -> str:
    name = typed.strip(" -").lower().replace("-", "_").removeprefix("slurm_")
    name = next((known for known in (*KNOWN, *GPU_OPTIONS, *SWITCHES) if names.key(known) == names.key(name)), name)
    return "time" if name == "timeout_min" else name


def parse(pairs: Iterable[str]) -> dict[str, Any]:
    """The texts KEY=VALUE as a dict. `setup`, `teardown` and `srun_args` add up when they are repeated."""
    options: dict[str, Any] = {}
    for pair in pairs:
        typed, _, text = (part.strip() for part in pair.partition("="))
        if not (name := _name(typed)) or not text:
            raise ValueError(f"cannot read --slurm {pair!r}: give KEY=VALUE, such as partition=gpu")
        if name in ("setup", "teardown", "srun_args"):
            options.setdefault(name, []).extend(shlex.split(text) if name == "srun_args" else [text])
            continue
        value: Any = int(text) if re.fullmatch(r"0|[1-9]\d*", text) else text  # an account may be called 0042
        if name in SWITCHES:
            value = TRUTHS.get(text.lower(), text)
        if options.setdefault(name, value) != value:
            raise ValueError(f"--slurm {name} is given twice, as {options[name]} and as {value}")
    return options


def minutes(time: int | str) -> int:
    """A time limit in any of sbatch's forms, rounded up. submitit calculates with it when it requeues a job."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(time).strip())):
        raise ValueError(
            f"cannot read the Slurm time {time!r}: give minutes, or HOURS:MINUTES:SECONDS, or DAYS-HOURS, "
            "such as 480, 08:00:00 or 1-12"
        )
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    seconds = 86400 * int(found[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / 60)


def wants_gpu(device: str) -> bool:
    """Whether a job on `device` should have a GPU. Only its node can tell if it has got one."""
    return bool(re.fullmatch(r"auto|cuda(:\d+)?", device))


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.items())
    return [text for part in value for text in _texts(part)] if isinstance(value, list | tuple) else [str(value)]


def request(options: Mapping[str, Any], device: str, jobs: int | None) -> dict[str, Any]:
    """submitit's parameters, without their prefix. A default gives way to any option that asks for the same thing."""
    chosen = {_name(name): value for name, value in options.items()}
    for name, value in chosen.items():
        if any(mark in text for text in _texts(value) for mark in "\r\n"):
            raise ValueError(f"the Slurm option {name} holds a line break; for lines of the script, repeat setup=")
    chosen.setdefault("array_parallelism", jobs or 256)
    chosen["time"] = minutes(chosen.get("time", MINUTES))
    if "cpus_per_gpu" not in chosen:
        chosen.setdefault("cpus_per_task", CORES)
    extra = {_name(name): value for name, value in chosen.get("additional_parameters", {}).items()}
    asked = extra | chosen
    if wants_gpu(device) and not (asked.keys() & GPU_OPTIONS or "gpu" in str(asked.get("gres"))):
        if int(device.partition(":")[2] or 0):
            raise ValueError(f"a job gets one GPU, which it knows as cuda:0: use the device cuda, not {device}")
        chosen["gpus_per_node"] = 1
    if "gpus" in chosen:  # sbatch has it, and submitit does not
        chosen["additional_parameters"] = {**chosen.get("additional_parameters", {}), "gpus": chosen.pop("gpus")}
    if chosen.get("exclusive") is False:  # submitit would write --exclusive=False
        del chosen["exclusive"]
    return chosen
