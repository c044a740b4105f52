"""Checking that a trace imported while it is being written ends up as if imported once."""

from support.importing import Importer

_STEPS = "SELECT run_id, step, kind, name, status FROM steps ORDER BY 1, 2"


def assert_any_cut_heals(folder, records):
    def after(name, *versions):
        (folder / name).mkdir()
        importer = Importer(folder / name)
        for version in versions:
            importer.take(version)
        found = importer.totals(), importer.rows(_STEPS), importer.rows("SELECT status FROM runs")
        importer.store.close()
        return found

    whole = after("whole", records)
    for cut in range(1, len(records)):
        assert after(f"cut{cut}", records[:cut], records) == whole, f"cut after line {cut}"
