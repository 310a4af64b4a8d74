"""Uploads, from the first byte sent to the dataset's profile."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.breadth import alternatives, inputs
from benchmarks.breadth.measuring import Row, Site, at_both, chromium, measure, row, visit

_GIGABYTE_ROWS = 10_000_000


def gigabyte(site: Site) -> Iterator[Row]:
    path = inputs.orders(site.folder, _GIGABYTE_ROWS)
    cost = measure(partial(site.up.client.upload, path))
    yield row("upload a CSV to a new API", "HTTP", f"{path.stat().st_size / 1e9:.2f} GB", cost)
    path.unlink()


def upload(site: Site) -> Iterator[Row]:
    def of(
        file: Callable[..., Path], send: Callable[[Path], object]
    ) -> Callable[[int], Callable[[], object]]:
        return lambda size: partial(send, file(site.folder, size))

    def with_pandas(path: Path) -> None:
        alternatives.run("upload", path, site.up.home / "pandas.parquet")

    def on_the_page(path: Path) -> None:
        visit(page, site, "datasets").get_by_label("File", exact=True).set_input_files(path)
        page.get_by_role("button", name="Upload", exact=True).click()
        page.get_by_label("Type of returned").wait_for()

    http, usual = site.up.client.upload, inputs.orders(site.folder, inputs.ROWS)
    for through, send in {"HTTP": http, "*pandas*": with_pandas}.items():
        yield at_both("upload a CSV", through, inputs.ROWS, "rows", of(inputs.orders, send))
    with chromium() as page:  # these two use the same route, so they grow as it does
        for through, send in {
            "command": partial(site.yoto, "datasets", "upload"),
            "page": on_the_page,
        }.items():
            yield row("upload a CSV", through, f"{inputs.ROWS:,} rows", measure(partial(send, usual)))
    for through, send in {"HTTP": http, "*pandas*": with_pandas}.items():
        yield at_both("upload a wide CSV", through, inputs.COLUMNS, "columns", of(inputs.measurements, send))
    yield at_both("upload Parquet", "HTTP", inputs.ROWS, "rows", of(inputs.typed_orders, http))
    yield at_both("upload an .npz", "HTTP", inputs.PICTURES, "pictures", of(inputs.arrays, http))
    yield at_both("upload a zip of PNGs", "HTTP", inputs.PICTURES, "pictures", of(inputs.files, http))
