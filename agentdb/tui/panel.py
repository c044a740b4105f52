"""A list with a cursor, of which only the rows in view are ever made."""

from typing import ClassVar, Final

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from agentdb.render.styled import Text
from agentdb.tui.rows import Action, Listing

_FAR: Final = 10**9


class Panel(Widget, can_focus=True):
    ALLOW_SELECT = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("less_than_sign", "slide(-20)"),
        Binding("greater_than_sign", "slide(20)"),
        Binding("home", f"move(-{_FAR})"),
        Binding("end", f"move({_FAR})"),
    ]

    class Changed(Message):
        """Its cursor, size or focus."""

    def __init__(self, name: str, *, has_cursor: bool = True) -> None:
        super().__init__(id=name)
        self.listing = Listing.of([])
        self.cursor = self._top = self._left = 0
        # Without a cursor the arrows scroll, and every row has the same actions.
        self._has_cursor = has_cursor

    def show(self, listing: Listing) -> None:
        old, self.listing = self.listing, listing
        if listing.follow is not None and (listing.follow, listing.moment) != (
            old.follow,
            old.moment,
        ):
            self.cursor = listing.follow
            self._place(margin=2)
        else:
            self._place()

    def actions(self) -> list[Action]:
        return list(self.listing.row(self.cursor).actions)

    def _place(self, margin: int = 0) -> None:
        height, length = max(self.size.height, 1), self.listing.length
        self.cursor = max(0, min(self.cursor, length - 1))
        margin = min(margin, (height - 1) // 2)
        top = max(min(self._top, self.cursor - margin), self.cursor + margin + 1 - height)
        self._top = max(0, min(top, length - height))
        counted = f"{self.cursor + 1:,}/{length:,}" if length > height else ""
        if counted != (self.border_subtitle or ""):
            self.border_subtitle = counted
        self.refresh()

    def action_move(self, rows: int) -> None:
        if not self._has_cursor:
            self.cursor = self._top + (max(self.size.height, 1) - 1) * (rows > 0)
        self.cursor += rows
        self._place()
        self.post_message(self.Changed())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(self.size.height - 1, 1))

    def action_slide(self, columns: int) -> None:
        self._left = max(0, self._left + columns)
        self.refresh()

    def on_resize(self) -> None:
        self._place(margin=2)
        self.post_message(self.Changed())

    def on_focus(self) -> None:
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        if self._has_cursor and (offset := event.get_content_offset(self)):
            self.action_move(self._top + offset.y - self.cursor)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(3)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-3)

    def render_line(self, y: int) -> Strip:
        index, width, base = self._top + y, self.size.width, self.rich_style
        if index >= self.listing.length or width < 1:
            return Strip.blank(width, base)
        if self._has_cursor and index == self.cursor and (self.has_focus or not self.can_focus):
            base += Style(bgcolor="#3a4a63", underline=self.app.no_color)
        end = self._left + width
        strip = _strip(self.listing.row(index).text.cut(end), base)
        return strip.adjust_cell_length(end, base).crop(self._left, end)


def _strip(text: Text, base: Style) -> Strip:
    return Strip(Segment(piece, base + Style.parse(name)) for piece, name in text.pieces)
