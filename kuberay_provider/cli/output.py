"""Output as text or as JSON. Text has colour only on a terminal, and never under NO_COLOR."""

import os

import click

output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format.",
)


def echo_text(text: str) -> None:
    click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def echo_json(value: object, *, indent: bool = True) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2 if indent else -1))
