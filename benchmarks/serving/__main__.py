"""`python -m benchmarks.serving DATA`"""

from benchmarks import serving
from benchmarks.serving.report import print_figures, print_memory, print_ratios
from benchmarks.serving.rounds import Bench, bench_options
from benchmarks.serving.sections import SECTIONS


def main() -> None:
    parser = bench_options(serving.__doc__)
    parser.add_argument("--only", nargs="+", choices=[section.name for section in SECTIONS])
    options = parser.parse_args()

    results = []
    with Bench(options) as bench:
        for section in SECTIONS:
            if not options.only or section.name in options.only:
                print(f"\n### {section.name}, {section.callers} at a time", flush=True)
                results.append((section, rounds := bench.run(section.cases, section.callers)))
                print_figures(rounds)
    print("\n### Ratios")
    print_ratios(results)
    print_memory(results)


if __name__ == "__main__":
    main()
