"""The commands that list things."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import regraft
from regraft.cli import options
from regraft.cli.output import print_json, show
from regraft.display.text import plain, table


def models(name: options.Name = None, json: options.Json = False) -> None:
    """List good backbones, or show the layer names of any one."""
    found = regraft.models(name)
    if json:
        print_json(asdict(found[0]) if name else [asdict(model) for model in found])
    elif name:
        (model,) = found
        licence = f"; licence of the weights: {model.licence}" if model.licence else ""
        title = f"{model.name}: {model.parameters:,} parameters{licence}"
        layers = table(
            ("Layer", "Parameters"), ((n, f"{size:,}") for n, size in model.layers.items())
        )
        show(
            [
                plain(title, "bold"),
                layers,
                plain("Train some of them with --set train.layers=[NAME,NAME]"),
            ]
        )
    else:
        listed = table(("Model", ""), ((m.name, m.description) for m in found), text_columns=2)
        show([listed, plain("Any other timm name works too, as does a folder that timm saved.")])


def recipes(
    name: options.Name = None,
    settings: Annotated[bool, Option("--settings", help="Describe every setting.")] = False,
    json: options.Json = False,
) -> None:
    """List the presets, or print one as TOML to edit."""
    from regraft.recipe.reference import settings_page

    found = regraft.recipes(name)
    if settings:
        print_json({"markdown": settings_page()}) if json else print(settings_page(), end="")
    elif json:
        print_json(asdict(found[0]) if name else [asdict(recipe) for recipe in found])
    elif name:
        print(found[0].toml, end="")
    else:
        listed = table(("Recipe", ""), ((r.name, r.description) for r in found), text_columns=2)
        show([listed, plain("Use one with: regraft fit DATA --recipe NAME")])


def cache(
    clear: Annotated[bool, Option("--clear", help="Empty it. Runs are not touched.")] = False,
    json: options.Json = False,
) -> None:
    """Show what is cached, or clear it."""
    found = regraft.cache(clear=clear)
    if json:
        print_json(asdict(found))
    else:
        sizes = table(
            ("Cached", "MB"), ((kind, f"{size / 1e6:,.1f}") for kind, size in found.bytes.items())
        )
        show([plain(f"{found.folder} (limit {found.limit_bytes / 1e9:g} GB)", "bold"), sizes])
