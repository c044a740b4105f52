"""The terminal UI under Textual's pilot, read as plain text."""

import asyncio
import os
import time
from pathlib import Path

from textual import events

from agentdb.tui.app import Debugger

SCREENS = Path(__file__).parents[1] / "tui" / "screens"


class Person:
    def __init__(self, app, pilot):
        self.app, self.pilot = app, pilot

    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "".join(f"{strip.text.rstrip()}\n" for strip in strips)

    def rows(self, panel):
        listing = self.app.panels[panel].listing
        return [listing.row(n).text.render(False) for n in range(listing.length)]

    @property
    def where(self):
        return self.app.picture.where

    async def until(self, check):
        deadline = time.monotonic() + 60
        while True:
            await self.pilot.pause(0)
            if not self.app.operator.is_busy:
                await self.pilot.pause(0)
                if not self.app.operator.is_busy and check():
                    return
            assert time.monotonic() < deadline, self.screen()
            await asyncio.sleep(0.02)

    async def sees(self, text):
        await self.until(lambda: text in self.screen())

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.until(lambda: True)

    async def enters(self, text):
        """Into the open prompt or picker."""
        self.app.focused.post_message(events.Paste(text))
        await self.until(lambda: self.app.focused.value == text)
        await self.press("enter")

    async def matches(self, name):
        """Set UPDATE_SCREENS=1 to write the snapshots afresh."""
        await self.pilot.pause()
        await self.until(lambda: True)
        file = SCREENS / f"{name}.txt"
        if os.environ.get("UPDATE_SCREENS"):
            file.write_text(self.screen(), encoding="utf-8")
        assert "\x1b" not in self.screen()
        await self.until(lambda: self.screen() == file.read_text(encoding="utf-8"))


def drive(script, begin, size=(80, 24), **options):
    """Run `script` with a Person, and leave as the command does."""

    async def main():
        app = Debugger(begin, **options)
        try:
            async with app.run_test(size=size) as pilot:
                person = Person(app, pilot)
                await person.until(lambda: app.picture)
                await script(person)
        finally:
            app.operator.finish(cleanly=True)
            if app.operator.failure:
                raise app.operator.failure

    asyncio.run(main())
