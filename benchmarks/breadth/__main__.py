"""Time and memory of each feature through a real stack, at the usual size and at ten times it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.breadth import jobs, models, uploads
from benchmarks.breadth.measuring import HEADER, fresh_site
from benchmarks.reporting import command_line, print_table

#: The sections that share a stack. Those that are about memory get one that no other work has grown.
STACKS = [
    [uploads.gigabyte],
    [uploads.upload],
    [jobs.table_jobs, jobs.picture_jobs, jobs.photo_jobs],
    [models.questions, models.predict, models.listings],
]
NAMES = [section.__name__ for sections in STACKS for section in sections]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    arguments = parser.parse_args()
    with TemporaryDirectory(prefix="yoto-breadth-") as folder:
        for sections in STACKS:
            if chosen := [each for each in sections if each.__name__ in arguments.only]:
                with fresh_site(Path(folder), arguments.data.resolve()) as site:
                    for section in chosen:
                        print_table(HEADER, section(site))


if __name__ == "__main__":
    main()
