"""One HTML file that needs no network and no other file."""

import colorsys
from collections.abc import Sequence

import jinja2
from markupsafe import Markup

from vpcore.errors import UserError, printable, some
from vpcore.media.colours import ColourScale
from vpcore.progress import say
from vpcore.reporting import charts, diagram, plots
from vpcore.reporting.animation import Animation
from vpcore.reporting.answer import answer
from vpcore.reporting.examples import forecast_examples
from vpcore.reporting.players import FIRST_STRIPS, Players
from vpcore.reporting.protocols import differences
from vpcore.reporting.scoreboard import Contest, contests
from vpcore.reporting.tables import Comparison, detail
from vpcore.reporting.variants import Variant, split_notice
from vpcore.runs.layout import SPEC
from vpcore.scoring import Result
from vpcore.scoring.tables import title
from vpcore.spec import Overrides

MAX_PLAYED_RUNS = 12
"""Of more runs, the player shows the first seed of each variant."""
NO_DATA = "its data or its weights could not be used here. `vpcore report` prints why."
_COLOURS = [
    "#2f7ed8",
    "#e8710a",
    "#1a9e77",
    "#d6409f",
    "#8b6fe0",
    "#b8920a",
    "#12a5b8",
    "#e04b4b",
    "#7a9a1f",
]
"""Each can be told from the others, on white and on the dark theme's background."""
_GRADIENT_STEPS = 27


def render_page(
    variants: Sequence[Variant], overrides: Overrides, animation: Animation | None
) -> str:
    """The page. The clips that it plays are also added to `animation`."""
    found = sorted(contests(variants), key=lambda contest: -len(contest.variants))
    players, absences = _players(variants, overrides, animation)
    results = {variant.label: variant.results[0] for variant in variants if variant.results}
    progress, terms = charts.training_charts(variants)
    template = _environment().get_template("page.html")
    return template.render(
        variants=variants,
        run_count=sum(len(variant.members) for variant in variants),
        contests=found,
        answer=answer(found[0], named=len(variants) > 1) if found else None,
        differences=list(differences(results)) if results else [],
        split_notice=split_notice(variants),
        glossary=_glossary(list(results.values())),
        players=list(players.by_clip.values()),
        absences=absences,
        horizons=[list(charts.horizon_charts(x, named=len(variants) > 1)) for x in found],
        progress=progress,
        terms=terms,
        latents=list(charts.latent_charts(variants)),
    )


def _players(
    variants: Sequence[Variant], overrides: Overrides, animation: Animation | None
) -> tuple[Players, dict[str, str]]:
    """A run whose data is gone, or that has no weights yet, has a reason in place of pictures."""
    played = [(variant, member) for variant in variants for member in variant.members]
    if len(played) > MAX_PLAYED_RUNS:
        played = [(variant, variant.members[0]) for variant in variants]
    players, absences = Players(len(played)), {}
    for variant, member in played:
        try:
            for example in forecast_examples(member.run, member.result, overrides):
                players.add(example, variant, member)
                if animation:
                    animation.add(example)
        except UserError as error:
            say(f"The report has no pictures of {member.run.path}: {error}")
            # The message can name files of whoever writes the page, so it stays out of it.
            has_weights = member.run.started or not member.run.summary["parameters"]
            absences[member.name] = NO_DATA if has_weights else "it has no weights yet."
    return players, absences


def _glossary(results: Sequence[Result]) -> dict[str, str]:
    terms: dict[str, str] = {}
    for result in results:
        for conventions in result["protocol"]["conventions"].values():
            for name, text in conventions.items():
                terms.setdefault(name, text)
    for result in results:
        about = result["baseline_about"]
        terms |= {f"{title(name)} (baseline)": text for name, text in about.items() if text}
    return terms


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("vpcore.reporting"),
        autoescape=True,
        finalize=_printable,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"colour": _colour, "gradient": _gradient, "some": some}
    environment.globals |= {
        "comparison": Comparison.of,
        "detail": lambda variant: detail(Contest([variant])),
        "stored_spec": lambda run: (run.path / SPEC).read_text("utf-8-sig"),
        "diagram": diagram,
        "plots": plots,
        "FIRST_STRIPS": FIRST_STRIPS,
    }
    return environment


def _printable(value: object) -> object:
    """Names can hold control characters, and bytes that are not UTF-8."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_text and not str(value).isprintable() else value


def _colour(index: int | None) -> str:
    """A variant's colour in every table, player and chart. Baselines are grey."""
    if index is None:
        return "var(--quiet)"
    if index < len(_COLOURS):
        return _COLOURS[index]
    # Steps of the golden ratio keep any number of further hues apart.
    red, green, blue = colorsys.hls_to_rgb(index * 0.618 % 1, 0.4 + index % 3 / 10, 0.55)
    return f"#{round(255 * red):02x}{round(255 * green):02x}{round(255 * blue):02x}"


def _gradient(scale: ColourScale) -> str:
    last = len(scale.palette) - 1
    indices = (round(last * step / _GRADIENT_STEPS) for step in range(_GRADIENT_STEPS + 1))
    stops = (scale.palette[index].tobytes().hex() for index in indices)
    return f"linear-gradient(to right, #{', #'.join(stops)})"
