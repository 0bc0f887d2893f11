"""The `bnn` command. Heavy modules load inside each command, so that mistakes are reported quickly."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from . import checks, paths

if TYPE_CHECKING:
    from .experiments import Record

app = typer.Typer(
    help="Rerun the book's experiments and chapters.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:N, mps or auto.")]
DataDir = Annotated[
    Path | None, typer.Option(help="A folder of data files. Without it, real data are downloaded to your cache.")
]


@app.command("list")
def list_all() -> None:
    """List the experiments with their data sets, methods and variants, then the searches and the chapters."""
    from .experiments import EXPERIMENTS, get_experiment, tuning

    for experiment in map(get_experiment, EXPERIMENTS):
        arms = experiment.arms("paper", experiment.default_datasets[0])
        print(f"{experiment.name}: {experiment.summary}")
        print(f"  data sets: {', '.join(experiment.datasets)}")
        print(f"  methods:   {', '.join(dict.fromkeys(arm.method for arm in arms))}")
        print(f"  variants:  {'; '.join(dict.fromkeys(arm.variant or 'main' for arm in arms))}")
    print(f"\nscales: quick, reduced, paper\nsearches: {', '.join(tuning.searches())}\nchapters:")
    for path in sorted(paths.CHAPTERS.glob("*.ipynb")):
        print(f"  {path.stem}")


def _announce(record: "Record", reused: bool) -> None:
    from .experiments import get_experiment

    shown = [name for name in get_experiment(record.experiment).headline if name in record.metrics][:2]
    result = ", ".join(f"{name} {record.metrics[name]:.4g}" for name in shown) or f"{record.status}: {record.note}"
    took = "already recorded" if reused else f"{record.wall_seconds:.0f} s"
    print(f"{record.dataset} {record.label}, seed {record.seed}: {result} [{took}]", flush=True)


@app.command()
def reproduce(
    experiment: Annotated[str, typer.Argument(help="See `bnn list`.")],
    scale: Annotated[str, typer.Option(help="quick, reduced or paper.")] = "quick",
    dataset: Annotated[str | None, typer.Option(help="By default mnist; for regression, both problems.")] = None,
    methods: Annotated[str | None, typer.Option(help="Separated by commas. By default all.")] = None,
    variant: Annotated[
        list[str] | None, typer.Option(help="Only this variant, or `main`; may be repeated. By default all.")
    ] = None,
    seeds: Annotated[str, typer.Option(help="The seeds themselves, such as 0,1,2.")] = "0",
    device: Device = "cpu",
    data_dir: DataDir = None,
    out: Annotated[Path, typer.Option(help="The folder for records. Runs already there are skipped.")] = Path("runs"),
) -> None:
    """Run an experiment, and write one record for each run."""
    from . import experiments

    records = experiments.reproduce(
        experiment,
        scale=scale,
        dataset=dataset,
        methods=None if methods is None else [name.strip() for name in methods.split(",") if name.strip()],
        variants=variant or None,
        seeds=seeds,
        device=device,
        data_dir=data_dir,
        out=out,
        on_record=_announce,
    )
    print(f"{len(records)} record{'s' * (len(records) != 1)} in {out}")


@app.command()
def tune(
    search: Annotated[str, typer.Argument(help="See `bnn list`.")],
    device: Device = "cpu",
    data_dir: DataDir = None,
    out: Annotated[Path, typer.Option(help="Records go into a folder of the search's name here.")] = Path("tuning"),
) -> None:
    """Rerun a search over settings, on validation data alone."""
    from .experiments import tuning

    for record, reused in tuning.tune(search, device=device, data_dir=data_dir, out=out):
        _announce(record, reused)


@app.command()
def report(
    results: Annotated[Path | None, typer.Option(help="A folder of records. By default the book's own.")] = None,
    format: Annotated[str, typer.Option(help="markdown for the main metrics, or csv for all.")] = "markdown",
) -> None:
    """Print tables of the records, beside the published numbers."""
    from .experiments import read_records
    from .experiments import report as tables

    checks.choice("format", format, ("markdown", "csv"))
    records = read_records(results or paths.RESULTS)
    if not records:
        raise ValueError(f"there are no records in {results or paths.RESULTS}; `bnn reproduce` writes them")
    print(tables.csv(records) if format == "csv" else tables.markdown(records), end="")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def chapter(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A chapter's number or name; see `bnn list`.")],
    out: Annotated[Path | None, typer.Option(help="The executed notebook. By default runs/NAME.ipynb.")] = None,
) -> None:
    """Rerun a chapter through papermill. Set parameters with -p KEY VALUE, once for each.

    They are scale, device, seeds, dataset, data_dir and out_dir.
    """
    from . import rerun

    print(f"wrote {rerun.execute(name, rerun.parse_parameters(context.args), out)}")


def main() -> None:
    """Run the command, and report a user's mistake in one line."""
    try:
        app()
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"bnn: {' '.join(str(error).split())}")


if __name__ == "__main__":
    main()
