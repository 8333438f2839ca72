"""`surefoot watch`."""

import typer

# The arguments are parsed by the guard, which has to work without Typer, and most of them belong to the program.
SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True, "allow_interspersed_args": False}


def watch(context: typer.Context) -> None:
    """Run any PyTorch script, stop at the first harm from a bad number, and name its cause."""
    from surefoot.guard.watching.launch import main

    main(context.args, "surefoot watch")
