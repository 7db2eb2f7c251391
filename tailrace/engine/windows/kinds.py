"""Which operator runs a window."""

from tailrace.engine.windows.keyed import EveryKthByKey, Sessions
from tailrace.engine.windows.last_rows import LastRowsByKey
from tailrace.engine.windows.windows import NowOperator, Slider, WindowOperator
from tailrace.plan.windows import Session, Window
from tailrace.state.store import Store


def new_window(window: Window, store: Store, stamped_at_end: bool, needs_starts: bool = False) -> WindowOperator:
    if window.is_now:
        return NowOperator(window, store, stamped_at_end)
    if isinstance(window.extent, Session):
        return Sessions(window, store, stamped_at_end)
    if window.ticks_by_key:
        return EveryKthByKey(window, store, stamped_at_end)
    if window.needs_keys:
        return LastRowsByKey(window, store, stamped_at_end, needs_starts)
    return Slider(window, store, stamped_at_end)
