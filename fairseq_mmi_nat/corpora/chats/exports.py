"""What is peculiar to one service's export: its escapes, its notices and its odd fields.

An export is known by the fields of a record, so that its escapes are applied to no other text.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from fairseq_mmi_nat.corpora.chats import markup
from fairseq_mmi_nat.corpora.chats.content import plain_text
from fairseq_mmi_nat.corpora.chats.fields import plain
from fairseq_mmi_nat.corpora.chats.where import Record


class Export(NamedTuple):
    signs: tuple[str, ...]
    """Its records have one of these fields, spelt as by `plain`."""
    text: Callable[[str], str]
    """Removes the markup from a message."""
    fits: Callable[[Record], bool] = lambda record: True
    is_notice: Callable[[Record], bool] = lambda record: False
    """Whether the service wrote the message, in a member's name."""
    usual_fields: Callable[[Record], dict[str, Any]] = lambda record: {}
    """What the record says in its own way, under the names that other exports use."""


_SLACK_TIME = re.compile(r"\d{10}\.\d{6}")
_SLACK_SPEECH = ("", "thread_broadcast", "reply_broadcast", "me_message", "bot_message")


def _is_slack(record: Record) -> bool:
    if "text" not in record or "ts" not in record:
        return False
    has_slack_time = isinstance(record["ts"], str) and _SLACK_TIME.fullmatch(record["ts"])
    is_typed = record.get("type") == "message" and "role" not in record
    return bool(has_slack_time) or "thread_ts" in record or is_typed


def _is_slack_notice(record: Record) -> bool:
    subtype = plain_text(record.get("subtype"))
    if subtype == "file_share":  # Older exports give it a text of their own.
        return re.match(r"<@[^<>]*> (?:uploaded|shared) a", plain_text(record["text"])) is not None
    return subtype not in (*_SLACK_SPEECH, "tombstone") or record.get("user") == "USLACKBOT"


def _slack_fields(record: Record) -> dict[str, Any]:
    fields = {
        "message_id": record["ts"],
        "thread_ts": record.get("thread_ts"),
        "user": record.get("user") or record.get("bot_id") or record.get("username"),
        "replies": None,  # These only point to messages that stand by themselves too.
    }
    return fields | ({"deleted": True} if record.get("subtype") == "tombstone" else {})


_DISCORD_SPEECH = ("", "Default", "Reply", "0", "19", "20", "23")
_DISCORD_NOTICE = re.compile(
    r"(?:Pinned a message|Joined the server|Started a (?:thread|call that lasted .{1,20})"
    r"|Left the group|Changed the channel (?:icon|name: .*))\.?"
)


def _is_discord(record: Record) -> bool:
    if isinstance(author := record.get("author"), dict) and "content" in record:
        return "discriminator" in author or "isBot" in author or "mentions" in record
    return "AuthorID" in record and "Content" in record


def _is_discord_notice(record: Record) -> bool:
    if "Content" in record:  # A table has no column for the type.
        return _DISCORD_NOTICE.fullmatch(plain_text(record["Content"])) is not None
    return plain_text(record.get("type")) not in _DISCORD_SPEECH


def _discord_fields(record: Record) -> dict[str, Any]:
    return {"reply_to_message_id": record.get("reference") or record.get("message_reference")}


_MESSENGER_NOTICE = re.compile(
    r"Liked a message|.{0,60}[Rr]eacted \S{1,30} to your message ?"
    r"|You are now connected on Messenger\.?|.{1,60} (?:left the group|named the group .*)\."
)


def _is_messenger_notice(record: Record) -> bool:
    is_event = record.get("type") in ("Call", "Subscribe", "Unsubscribe")
    is_event |= record.get("call_duration") not in (None, "")
    return is_event or bool(_MESSENGER_NOTICE.fullmatch(plain_text(record.get("content"))))


def _is_reddit(record: Record) -> bool:
    meta = record.get("meta")  # where ConvoKit keeps Reddit's fields
    is_named = "subreddit" in record or (isinstance(meta, dict) and "subreddit" in meta)
    return is_named or "selftext" in record or str(record.get("parent_id"))[:3] in ("t1_", "t3_")


def _reddit_fields(record: Record) -> dict[str, Any]:
    """A post is the first message of its thread."""
    if not record.get("title") or "selftext" not in record:
        return {}
    title, body = plain_text(record["title"]), plain_text(record["selftext"])
    text = title if body in ("[deleted]", "[removed]") else f"{title}\n{body}"
    return {"text": text, "link_id": record.get("id"), "parent_id": None}


_EXPORTS = (
    Export(("ts",), markup.from_slack, _is_slack, _is_slack_notice, _slack_fields),
    Export(
        ("author", "authorid"),
        markup.from_discord,
        _is_discord,
        _is_discord_notice,
        _discord_fields,
    ),
    Export(
        ("timestampms",), markup.from_messenger, lambda x: "sender_name" in x, _is_messenger_notice
    ),
    Export(
        ("subreddit", "selftext", "parentid", "meta"),
        markup.from_reddit,
        _is_reddit,
        lambda record: "AutoModerator" in map(record.get, ("author", "speaker", "user")),
        _reddit_fields,
    ),
    Export(("tweetid", "inreplytostatusid", "inreplytouserid", "retweetcount"), markup.from_tweet),
    Export(("recipient",), markup.from_chatgpt, lambda x: isinstance(x.get("author"), dict)),
    Export(("utteranceidx",), lambda text: text.replace("_comma_", ",")),  # EmpatheticDialogues
    # Help desks and forums. In a chat with a model, HTML is what was asked for.
    Export(("ticketid", "ticket", "ticketnumber", "caseid", "body", "htmlbody"), markup.from_html),
)
_OTHER = Export((), str)


@lru_cache(maxsize=1024)
def _candidates(keys: tuple[str, ...]) -> list[Export]:
    return [export for export in _EXPORTS if set(export.signs).intersection(map(plain, keys))]


def export_of(record: Record) -> Export:
    for export in _candidates(tuple(record)):
        if export.fits(record):
            return export
    return _OTHER


def with_usual_fields(record: dict[Any, Any]) -> dict[Any, Any]:
    added = export_of(record).usual_fields(record)
    return record | added if added else record


_TURN_LABEL = re.compile(r"(?:\A\s*(?:### )?|\n\n|\n?### )(Human|Assistant):")


def turns_in(text: str) -> list[tuple[str, str]]:
    """The roles and texts of a conversation that is written as one string, or else none.

    Anthropic's data labels its turns, and the Ubuntu corpus ends them with `__eot__`.
    """
    if "__eot__" in text or "__eou__" in text:
        turns = [turn.replace("__eou__", " ") for turn in text.split("__eot__")]
        return [("", turn) for turn in turns if turn.strip()]
    if not (first := _TURN_LABEL.match(text)) or first[1] != "Human":
        return []
    _, *parts = _TURN_LABEL.split(text)
    return list(zip(parts[::2], parts[1::2], strict=True)) if "Assistant" in parts[::2] else []
