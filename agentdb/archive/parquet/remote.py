"""An export in an object store, through fsspec."""

import os
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

from agentdb.archive.parquet.target import DRAFT, FOLDERS, OWN, Target, cannot_write
from agentdb.core.errors import BadInput, how_to_install
from agentdb.sql import locations

LEASE_SECONDS: Final = 60.0


class Remote(Target):
    """Object stores have no locks, so an export takes a lease: a file that says when it ends.

    Each export writes its own and then looks for others, so of two at least one sees the other.
    """

    def __init__(self, location: str, scratch: Path) -> None:
        super().__init__(location, scratch)
        self._location = location
        self._lease = f"{OWN}/leases/{os.urandom(8).hex()}"
        self._until = 0.0
        try:
            import fsspec
        except ImportError:
            raise BadInput(
                "Exporting to a URL needs fsspec.",
                f"{how_to_install('remote')}, and the store's driver, as s3fs.",
            ) from None
        try:
            self._fs, root = fsspec.url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise BadInput(
                f"Cannot export to {self.shown}: {locations.cause(error, location)}",
                "Check the URL, and that fsspec's driver for it is installed.",
            ) from None
        except Exception as error:
            raise cannot_write(location, error) from None
        self._root = root.rstrip("/")

    @contextmanager
    def _driver(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each driver has errors of its own
            raise cannot_write(self._location, error) from None

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _list(self, folder: str) -> list[str]:
        return [it.removeprefix(self._path("")) for it in self._fs.find(self._path(folder))]

    def _remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.rm_file(self._path(name))

    def _renew(self) -> None:
        until = time.time() + LEASE_SECONDS
        self._fs.pipe_file(self._path(self._lease), str(until).encode())
        self._until = until

    def _is_taken(self) -> bool:
        for name in set(self._list(f"{OWN}/leases")) - {self._lease}:
            try:
                if float(self._fs.cat_file(self._path(name))) > time.time():
                    return True
            except FileNotFoundError:
                continue
            except ValueError:  # it is being written, or was when its export was killed
                if self._fs.modified(self._path(name)).timestamp() + LEASE_SECONDS > time.time():
                    return True
            self._remove(name)
        return False

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(LEASE_SECONDS / 6) and time.time() < self._until:
            with suppress(Exception):  # `put` notices a lease that has run out
                self._renew()

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        done = threading.Event()
        keeper = threading.Thread(target=self._keep, args=[done], daemon=True)
        try:
            with self._driver():
                self._fs.makedirs(self._path(f"{OWN}/leases"), exist_ok=True)
                self._renew()
                while self._is_taken():
                    self._remove(self._lease)
                    time.sleep(random.uniform(0, LEASE_SECONDS / 30))
                    self._renew()
                keeper.start()
                self._remove(DRAFT)
                self.files = {name for folder in FOLDERS for name in self._list(folder)}
            yield
        finally:
            done.set()
            if keeper.is_alive():
                keeper.join()
            if self._until:
                with suppress(Exception):  # it runs out by itself
                    self._remove(self._lease)

    def fetch(self, name: str) -> Path:
        with self._driver():
            self._fs.get_file(self._path(name), str(file := self.scratch / "fetched"))
        return file

    def stamp(self, name: str) -> str | None:
        with self._driver():
            return str(self._fs.ukey(self._path(name)))

    def put(self, file: Path, name: str) -> None:
        with self._driver():
            self._fs.put_file(str(file), self._path(DRAFT))
            if time.time() > self._until:
                raise TimeoutError("this export stalled, and another may have taken its turn")
            self._fs.makedirs(self._path(name.rpartition("/")[0]), exist_ok=True)
            self._fs.mv(self._path(DRAFT), self._path(name))
