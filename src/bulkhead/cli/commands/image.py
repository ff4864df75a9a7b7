from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from bulkhead.cli.commands.options import PLAIN, AsJson, Profile

group = Typer(name="image", help="Build sandbox images, and list their packages.", **PLAIN)


@group.command()
def build(
    output: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    profile: Annotated[Profile, Option(case_sensitive=False, help="full adds az and Python packages.")] = Profile.SLIM,
    apt: Annotated[list[str] | None, Option(metavar="NAME", help="Add a Debian package.")] = None,
    pip: Annotated[list[str] | None, Option(metavar="REQUIREMENT", help="Add a Python package.")] = None,
    requirements: Annotated[list[Path] | None, Option(metavar="FILE", help="Add those that a file lists.")] = None,
    program: Annotated[list[Path] | None, Option(metavar="FILE", help="Add a program, such as helm.")] = None,
    mirror: Annotated[list[str] | None, Option(metavar="URL", help="Take Debian's packages from here.")] = None,
) -> None:
    """Build a kernel, an initramfs and a root disk. Each option that adds something can be repeated."""
    from bulkhead.cli import image

    image.run(profile, output, apt or [], pip or [], requirements or [], program or [], mirror or [])


@group.command()
def packages(
    directory: Annotated[Path | None, Argument(metavar="[DIR]", help="A built image, in place of a profile.")] = None,
    profile: Annotated[Profile, Option(case_sensitive=False)] = Profile.FULL,
    as_json: AsJson = False,
) -> None:
    """List the Python packages of a profile or an image."""
    from bulkhead.cli import image

    image.packages(profile, directory, as_json)
