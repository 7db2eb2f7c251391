"""A Kafka source's position, and where to go on from it when the topic may have changed."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tailrace.catalog.records import from_plain, to_plain
from tailrace.connectors.kafka.topic import Fingerprint, Topic
from tailrace.model.connectors import Position


class Bookmark(NamedTuple):
    """All messages before `offset` have been taken, and the first `entries` of the message at it.

    A piece ends inside a message when the message's later rows must wait for older rows of another partition.
    """

    offset: int
    entries: int = 0


@dataclass
class TopicPosition:
    bookmarks: dict[int, Bookmark] = field(default_factory=dict)
    topic_id: str | None = None
    fingerprints: dict[int, Fingerprint] = field(default_factory=dict)
    """Of each partition's last message, for brokers that give no topic id."""
    since: int | None = None
    """Where `start = latest` is, if the first attempt failed: its time in milliseconds, or 0 if it found no topic."""

    @classmethod
    def load(cls, stored: Position) -> "TopicPosition":
        if "offsets" in stored:
            # That is all that format 1 has.
            return cls({int(partition): Bookmark(offset) for partition, offset in stored["offsets"].items()})
        return from_plain(cls, stored)

    def stored(self) -> Position:
        shown = ", ".join(f"{partition}:{each.offset}" for partition, each in sorted(self.bookmarks.items()))
        return to_plain(self) | {"shown": shown}

    def is_of_another_topic(self, topic: Topic, topic_id: str | None, ends: dict[int, int]) -> bool:
        """The ids decide, or else a message that was seen before, or else that a topic never shrinks."""
        if topic_id and self.topic_id:
            return topic_id != self.topic_id
        if (is_same := topic.still_has(self.fingerprints, ends)) is not None:
            return not is_same
        return any(each.offset > ends.get(partition, 0) for partition, each in self.bookmarks.items())


def resume(position: TopicPosition, topic: Topic, from_end: bool) -> tuple[TopicPosition, str | None]:
    """Return a position that the topic has, with a bookmark for each partition, and a warning if rows may be lost."""
    topic_id, partitions = topic.first_id(), topic.partitions()
    starts, ends = topic.starts(partitions), topic.ends(partitions)
    unknown = starts
    if from_end and not position.bookmarks and position.since != 0:
        unknown = ends | (topic.offsets_since(partitions, position.since) if position.since else {})
    warnings = []
    if position.is_of_another_topic(topic, topic_id, ends):
        warnings.append(
            f'topic "{topic.name}" was made anew, or is another topic, so it is read from its start; '
            f"any messages that the old one had from {position.stored()['shown']} on are lost"
        )
        position = TopicPosition()
    resumed = TopicPosition({}, topic_id or position.topic_id, dict(position.fingerprints))
    for partition in partitions:
        bookmark = position.bookmarks.get(partition, Bookmark(unknown[partition]))
        if not starts[partition] <= bookmark.offset <= ends[partition]:
            warnings.append(
                f"partition {partition} no longer has offset {bookmark.offset}, so it is read from {starts[partition]}"
            )
            bookmark = Bookmark(starts[partition])
            resumed.fingerprints.pop(partition, None)
        resumed.bookmarks[partition] = bookmark
    # A broker that has just started may not list the newest partitions yet.
    resumed.bookmarks = position.bookmarks | resumed.bookmarks
    if not topic_id and not resumed.fingerprints:
        resumed.fingerprints = _any_fingerprint(topic, starts, ends)
    return resumed, "; ".join(warnings) or None


def _any_fingerprint(topic: Topic, starts: dict[int, int], ends: dict[int, int]) -> dict[int, Fingerprint]:
    """For a source that has seen no message yet. The last offset may be a transaction's marker, so it looks at two."""
    for partition, end in ends.items():
        if starts[partition] < end and (found := topic.fingerprint_from(partition, max(starts[partition], end - 2))):
            return {partition: found}
    return {}
