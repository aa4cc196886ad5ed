"""`earwitness scan`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.progress import Progress

from earwitness import terminal
from earwitness.monitor import Monitor
from earwitness.parallel import ordered_map, usable_cores
from earwitness_core.audio import seconds
from earwitness_core.errors import InputError
from earwitness_core.messages import Score
from earwitness_core.results import Alert, ScanFailure, ScanResult
from earwitness_core.settings import Settings
from streamer.decode import STDIN, Decoder, display_name, is_url
from streamer.files import audio_files

Outcome = ScanResult | ScanFailure

_BAR_FROM_S = 120
_MAX_FILES_AT_ONCE = 16


def run(paths: list[str], as_json: bool, settings: Settings) -> int:
    monitor, inputs = Monitor(settings), list(_expand(paths))
    threads = min(usable_cores(), _MAX_FILES_AT_ONCE, len(inputs))
    codes = set()
    with terminal.progress_bars() as progress:
        files = progress.add_task(f"{len(inputs)} files", total=len(inputs), visible=len(inputs) > 1)

        def scan(source: str | ScanFailure) -> tuple[Outcome, terminal.Timeline | None]:
            if isinstance(source, ScanFailure):
                return source, None
            return _scan_one(monitor, source, progress, threads=max(1, usable_cores() // threads))

        for outcome, timeline in ordered_map(scan, inputs, threads):
            report(outcome, as_json, timeline)
            codes.add(exit_code(outcome))
            progress.advance(files)
    if not as_json and codes != {2}:
        terminal.out.print(terminal.LEGEND, style="dim")
    return worst(codes)


def report(outcome: Outcome, as_json: bool, timeline: terminal.Timeline | None = None) -> None:
    if isinstance(outcome, ScanResult):
        terminal.emit(outcome, as_json, timeline)
    elif as_json:
        print(outcome.model_dump_json(), flush=True)
    else:
        terminal.show_error(f"{outcome.source}: {outcome.error}")


def exit_code(outcome: Outcome) -> int:
    return 2 if isinstance(outcome, ScanFailure) else {"fake": 1, "uncertain": 3}.get(outcome.verdict, 0)


def worst(codes: Iterable[int]) -> int:
    return min(set(codes) - {0}, default=0)


def _expand(paths: list[str]) -> Iterator[str | ScanFailure]:
    for path in paths:
        if not path:
            yield ScanFailure(source=path, error="the path is empty")
        elif path == STDIN or is_url(path) or not _is_folder(path):
            yield path
        elif files := audio_files(Path(path)):
            yield from map(str, files)
        else:
            yield ScanFailure(source=display_name(path), error="the folder holds no audio files")


def _is_folder(path: str) -> bool:
    try:
        return Path(path).is_dir()
    except OSError:  # opening it as a file then names the cause
        return False


def _scan_one(
    monitor: Monitor, source: str, progress: Progress, threads: int
) -> tuple[Outcome, terminal.Timeline | None]:
    name, timeline, bar = display_name(source), terminal.Timeline(), None

    def observe(score: Score, _: list[Alert]) -> None:
        timeline.add(score)
        if bar is not None:
            progress.update(bar, completed=seconds(score.end_sample))

    try:
        decoder = Decoder(source)
        if (decoder.duration_s or _BAR_FROM_S) >= _BAR_FROM_S:
            bar = progress.add_task(terminal.printable(Path(name).name), total=decoder.duration_s)
        return monitor.scan_decoded(decoder, name, observe, threads), timeline
    except InputError as error:
        return ScanFailure(source=name, error=str(error)), None
    finally:
        if bar is not None:
            progress.remove_task(bar)
