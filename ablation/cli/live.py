"""A sweep's progress: a live display on a terminal, and a line for each trial in a log."""

import time
from datetime import timedelta
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from ablation.analysis.labels import label
from ablation.api.progress import Progress
from ablation.cli.display import make_console, narrow_cells, styled
from ablation.report.cells import score
from ablation.store.entries import Row, to_frame


class Watcher:
    def __init__(self) -> None:
        self.study = ""
        self._console = make_console(stderr=True)
        self._live = Live(console=self._console, transient=True, refresh_per_second=2)
        self._first_work: tuple[float, float] | None = None
        self._logged: Row | None = None
        self._front: tuple[list[Row], RenderableType] = [], ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def update(self, progress: Progress) -> None:
        if progress.study != self.study:  # an ablation's arms, after its rates
            self.study, self._first_work, self._front = progress.study, None, ([], "")
        if progress.running and self._first_work is None:
            self._first_work = time.monotonic(), progress.done
        if self._console.is_interactive:
            # Started late, so that a download's own progress bar is left alone.
            self._live.update(self._picture(progress))
            self._live.start()
        elif (row := progress.latest) and row is not self._logged:
            self._logged = row
            metric = progress.entry.metric
            reached = score(metric, row[metric.val], row[f"{metric.val}_std"])
            self._console.print(
                f"[{progress.ended.total()}/{progress.budget}] trial {row['trial']} {row['state']}: "
                f"{row.get('arm') or label(row, progress.searched)}; {row['parameters']:,} parameters; "
                f"{reached and f'val {reached} {metric.unit or metric.word}; '}{self._time_left(progress)}"
            )

    def _time_left(self, progress: Progress) -> str:
        """From the pace since the first epoch, which leaves out start-up and what earlier starts trained."""
        if self._first_work is None or progress.done < self._first_work[1] + 1e-6:
            return "starting"
        since, done_then = self._first_work
        pace = (time.monotonic() - since) / (progress.done - done_then)
        return f"{timedelta(seconds=round(pace * max(progress.budget - progress.done, 0)))} left"

    def _picture(self, progress: Progress) -> RenderableType:
        bar = Table.grid(padding=(0, 2))
        trials = f"{progress.ended.total()}/{progress.budget} trials"
        bar.add_row(
            progress.study,
            ProgressBar(progress.budget, progress.done, width=24),
            trials,
            self._time_left(progress),
        )
        counts = [
            f"{len(progress.running)} running",
            *(f"{n} {state}" for state, n in progress.ended.items()),
        ]
        devices = f" on {', '.join(sorted(progress.devices))}" if progress.devices else ""
        if progress.front and progress.front is not self._front[0]:
            self._front = (
                progress.front,
                styled(narrow_cells(to_frame(progress.front, progress.entry))),
            )
        return Group(bar, ", ".join(counts) + devices, "", self._front[1])
