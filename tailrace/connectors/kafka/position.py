"""A Kafka source's position, and where to go on from it when the topic may have changed."""

from dataclasses import dataclass, field

from tailrace.catalog.records import from_plain, to_plain
from tailrace.connectors.kafka.topic import Fingerprint, Topic
from tailrace.model.connectors import Position


@dataclass
class TopicPosition:
    offsets: dict[int, int] = field(default_factory=dict)
    """Of each partition's next message. Format 1 has nothing else."""
    topic_id: str | None = None
    fingerprints: dict[int, Fingerprint] = field(default_factory=dict)
    """Of each partition's last message, for brokers that give no topic id."""
    since: int | None = None
    """Where `start = latest` is, if the first attempt failed: its time in milliseconds, or 0 if it found no topic."""

    @classmethod
    def load(cls, stored: Position) -> "TopicPosition":
        return from_plain(cls, stored)

    def stored(self) -> Position:
        shown = ", ".join(f"{partition}:{offset}" for partition, offset in sorted(self.offsets.items()))
        return to_plain(self) | {"shown": shown}

    def is_of_another_topic(self, topic: Topic, topic_id: str | None, ends: dict[int, int]) -> bool:
        """The ids decide, or else a message that was seen before, or else that a topic never shrinks."""
        if topic_id and self.topic_id:
            return topic_id != self.topic_id
        if (is_same := topic.still_has(self.fingerprints, ends)) is not None:
            return not is_same
        return any(offset > ends.get(partition, 0) for partition, offset in self.offsets.items())


def resume(position: TopicPosition, topic: Topic, from_end: bool) -> tuple[TopicPosition, str | None]:
    """Return a position that the topic has, with an offset for each partition, and a warning if rows may be lost."""
    topic_id, partitions = topic.first_id(), topic.partitions()
    starts, ends = topic.starts(partitions), topic.ends(partitions)
    unknown = starts
    if from_end and not position.offsets and position.since != 0:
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
        offset = position.offsets.get(partition, unknown[partition])
        if not starts[partition] <= offset <= ends[partition]:
            warnings.append(
                f"partition {partition} no longer has offset {offset}, so it is read from {starts[partition]}"
            )
            offset = starts[partition]
            resumed.fingerprints.pop(partition, None)
        resumed.offsets[partition] = offset
    # A broker that has just started may not list the newest partitions yet.
    resumed.offsets = position.offsets | resumed.offsets
    if not topic_id and not resumed.fingerprints:
        resumed.fingerprints = _any_fingerprint(topic, starts, ends)
    return resumed, "; ".join(warnings) or None


def _any_fingerprint(topic: Topic, starts: dict[int, int], ends: dict[int, int]) -> dict[int, Fingerprint]:
    """For a source that has seen no message yet. The last offset may be a transaction's marker, so it looks at two."""
    for partition, end in ends.items():
        if starts[partition] < end and (found := topic.fingerprint_from(partition, max(starts[partition], end - 2))):
            return {partition: found}
    return {}
