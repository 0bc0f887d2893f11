"""A figure with a control. Its frames are drawn beforehand, so it works in a static page with no kernel."""

import hashlib
from collections.abc import Callable, Sequence
from html import escape

from matplotlib.figure import Figure

from .style import png

MOVE = (
    "const box = this.closest('.bnn-slider'), frames = box.querySelectorAll('img');"
    "frames.forEach((frame, k) => frame.style.display = k == this.value ? '' : 'none');"
    "box.querySelector('output').value = frames[this.value].dataset.value;"
    "this.setAttribute('aria-valuetext', frames[this.value].dataset.value);"
)


def slider(name: str, values: Sequence[float], draw: Callable[[float], Figure], alt: str, *, start: int = 0) -> None:
    """Show `draw(value)` for the value that the reader picks, at first `values[start]`."""
    from IPython.display import display

    labels, key = [f"{value:g}" for value in values], hashlib.sha256(name.encode()).hexdigest()[:8]
    frames = [
        f'<img src="data:image/png;base64,{png(draw(value))}" data-value="{label}" '
        f'alt="{escape(f"{alt} Shown for {name} = {label}.")}" style="max-width:100%{";display:none" * (k != start)}">'
        for k, (value, label) in enumerate(zip(values, labels, strict=True))
    ]
    page = (
        f'<div class="bnn-slider"><p><label for="slider-{key}">{escape(name)} = </label> '
        f'<output for="slider-{key}">{labels[start]}</output><br>'
        f'<input id="slider-{key}" type="range" min="0" max="{len(values) - 1}" value="{start}" autocomplete="off" '
        f'aria-valuetext="{labels[start]}" style="width:100%;max-width:30em" oninput="{escape(MOVE)}"></p>'
        f"{''.join(frames)}</div>"
    )
    display({"text/html": page, "text/plain": alt}, raw=True)
