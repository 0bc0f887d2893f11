"""One look for every figure. Colours are from the palettes of Okabe and Ito and of Paul Tol."""

import base64
import io
from typing import Any

import matplotlib.pyplot as plt
import seaborn as sns
from matplotlib.figure import Figure
from PIL import Image

from ..harness import methods

# Methods that never share a figure may share a colour. Relatives differ in their line as well.
STYLES = {
    "exact": ("#000000", "--"),
    "gp": ("#000000", "--"),
    "dnn": ("#777777", "-"),
    "sgd": ("#777777", "-"),
    "ensemble": ("#000000", ":"),
    "mc-dropout": ("#009E73", "-"),
    "mc-dropout-no-decay": ("#999933", "--"),
    "bbb": ("#E69F00", "-"),
    "bbb-weight": ("#E69F00", "-"),
    "bbb-neuron": ("#D55E00", "--"),
    "mmd-weight": ("#0072B2", "-"),
    "mmd-neuron": ("#56B4E9", "--"),
    "no-regulariser": ("#CC79A7", ":"),
    "sgld": ("#0072B2", "-"),
    "sgld-all": ("#332288", "-"),
    "sgld-spread": ("#0072B2", "-"),
    "sgld-100": ("#56B4E9", "--"),
    "bdk": ("#CC79A7", "--"),
    "evbe": ("#999933", "-."),
    "apd-online": ("#882255", ":"),
    "apd-offline": ("#AA4499", ":"),
    "v-bdk": ("#009E73", "-"),
    "bdpk": ("#D55E00", "-"),
    "hmc": ("#000000", "-"),
    "hmc-again": ("#000000", "--"),
    "mclmc": ("#117733", "-"),
    "estimator": ("#CC3311", "-"),
    "trees": ("#777777", ":"),
    "laplace": ("#882255", "-"),
    "swag": ("#999933", "-"),
    "sghmc": ("#332288", "-"),
}
RC = {"figure.facecolor": "white", "grid.color": "0.92", "legend.frameon": False, "legend.fontsize": 9}


def colour(method: str) -> str:
    return line(method)["color"]


def line(method: str) -> dict[str, Any]:
    """Keyword arguments for `ax.plot`: the method's colour, line and name."""
    shade, dashes = ({m.name: (m.colour, "-") for m in methods.PLUGGED.values()} | STYLES)[method]
    return {"color": shade, "linestyle": dashes, "label": method}


def figure(
    rows: int = 1, columns: int = 1, *, width: float = 7.0, height: float = 3.0, **options: Any
) -> tuple[Figure, Any]:
    """`plt.subplots` in the book's style, which it makes matplotlib's current one. `height` is per row, in inches."""
    sns.set_theme(context="paper", style="whitegrid", palette="colorblind", font="DejaVu Sans", font_scale=1.15, rc=RC)
    return plt.subplots(rows, columns, figsize=(width, height * rows), layout="constrained", **options)


def png(fig: Figure) -> str:
    """`fig`, which is then closed, in base 64. A palette makes it a third of the size."""
    full, small = io.BytesIO(), io.BytesIO()
    fig.savefig(full, format="png", dpi=120)
    plt.close(fig)
    palette = Image.open(full).convert("RGB").quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    palette.save(small, "png", optimize=True)
    return base64.b64encode(small.getvalue()).decode()


def show(fig: Figure, alt: str) -> None:
    """Show `fig` in a notebook, with text for readers who cannot see it. Use one figure to a cell."""
    from IPython.display import display

    display({"image/png": png(fig), "text/plain": alt}, raw=True, metadata={"image/png": {"alt": alt}})
