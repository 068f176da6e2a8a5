"""The commands that train nothing."""

from collections.abc import Iterator

from benchmarks.figures import Figure, spread
from benchmarks.workbench import ROOT, SPACE, Workbench, fill, timed


def measure(bench: Workbench) -> Iterator[Figure]:
    file = bench.study(data={"source": bench.images(100)}, **SPACE, search={"trials": 10_000})
    fill(store := bench.fresh(), file, 10_000)
    for work, target, arguments in [
        ("`--help`", "0.3 s", ["--help"]),
        ("`plan`", "4 s", ["plan", ROOT / "search_spaces" / "lenet-cifar10.yaml"]),
        ("`pareto` on 10,000 trials", "3 s", ["pareto", "bench", "--store", store]),
        ("the same as a PDF", "3 s", ["pareto", "bench", "--store", store, "-o", bench.fresh(".pdf")]),
        (
            "`report` on 10,000 trials",
            "10 s",
            ["report", "bench", "--store", store, "-o", bench.fresh(".html")],
        ),
    ]:
        seconds = [timed("ablation", *arguments)[0] for _ in range(bench.repeats)]
        yield Figure(work, target, spread(seconds, 2, " s"))
