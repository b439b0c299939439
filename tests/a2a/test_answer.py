"""The one rule for what an agent's answer is, as a value and as it arrives."""

import attrs
import pytest

from sansio.a2a import (
    Answer,
    AnswerReader,
    Artifact,
    Message,
    Part,
    PushConfig,
    Role,
    TaskReducer,
    TaskState,
)
from tests.a2a.scripted import chunk, status, task, update

QUESTION = Message(message_id="q", role=Role.USER, parts="Tea?")
FILE = Part(raw=b"\0", filename="a.bin")


def working(*texts):
    return [
        attrs.evolve(update("working"), status=status("working", text, f"m{number}"))
        for number, text in enumerate(texts)
    ]


def folded(events):
    reducer = TaskReducer(task(history=(QUESTION,)))
    for event in events:
        reducer.apply(event)
    return reducer.task


def shown(events, **options):
    """Return the text of the answer and of the progress, or with `inline` of both together."""
    reader, texts = AnswerReader(**options), ["", ""]
    pieces = [piece for event in events for piece in reader.receive(event)]
    for piece in pieces + reader.finish():
        place = piece.kind == "progress" and not options.get("inline")
        texts[place] += "\n" * (piece.starts and bool(texts[place])) + (piece.part.text or "<>")
    return tuple(texts)


DONE = update("completed")
ANSWERS = [
    ([chunk("a"), chunk("b"), chunk("c", id="other"), DONE], "ab\nc"),
    ([*working("Wait"), update("completed", "Yes")], "Yes"),
    ([*working("Wait"), chunk("Yes"), update("completed", "Yes\n")], "Yes"),
    ([*working("Wait"), update("input-required", "Which?")], "Which?"),
    ([*working("Wait"), update("failed")], ""),
    (working("Wait"), ""),
    ([*working("One", "Two", "Two"), DONE], "One\nTwo"),
    ([*working("The ", "ket", "tle", " is on", "."), DONE], "The kettle is on."),
    ([*working("The ", "kettle", "The kettle"), DONE], "The kettle"),
    ([*working("Let me see", "It ", "is", "It is"), DONE], "Let me see\nIt is"),
    ([*working("Let ", "me ", "see.", "It ", "is"), DONE], "Let me see.\nIt is"),
    ([*working("Pay ", "1", "0", "0", "00", " ", "00"), DONE], "Pay 10000 00"),
    ([*working("It", "It is", "It is on"), DONE], "It is on"),
    ([*working("very ", "very ", "hot"), DONE], "very very hot"),
    ([*working("Done \ud83c", "\udf89"), DONE], "Done 🎉"),
]


@pytest.mark.parametrize(("events", "answer"), ANSWERS)
def test_a_task_its_events_and_its_snapshot_give_one_answer(events, answer):
    assert folded(events).text == answer
    assert shown(events)[0] == shown([folded(events)])[0] == answer


def test_parts_of_a_message_are_lines_and_those_of_an_artifact_are_chunks():
    parts = ["a \ud83c", FILE, "\udf89"]
    assert Artifact(parts=parts).text == "a 🎉"
    assert Message(parts=["a", FILE, "", "b"]).text == "a\nb"


def test_an_earlier_turn_is_not_the_answer():
    events = [*working("Wait"), update("input-required", "Which?"), QUESTION, *working("It"), DONE]
    assert folded(events).text == "It"
    earlier = task("input-required", "old ")
    assert shown([task("completed", "old ", "new")], earlier=earlier)[0] == "new"


def test_a_closing_message_is_shown_if_it_adds_something():
    assert shown([chunk("4"), update("completed", "That was all")])[0] == "4\nThat was all"


@pytest.mark.parametrize(
    "ending",
    [
        [*working("It is on."), chunk("It is on.", False), DONE],
        [chunk("It is on.\n", False), DONE],
        [chunk("It is", False), chunk(" on."), DONE],
        [update("completed", "It is on.")],
        [DONE],
    ],
)
def test_an_answer_that_repeats_the_progress_appears_once_in_each_place(ending):
    events = [*working("It ", "is ", "on."), *ending]
    answer, progress = shown(events)
    assert answer.strip() == progress == shown(events, inline=True)[0] == "It is on."


def test_an_answer_that_only_starts_like_the_progress_is_not_lost():
    events = [*working("Yes or no, I wonder"), chunk("Yes"), DONE]
    assert shown(events, inline=True)[0] == "Yes or no, I wonder\nYes"


def test_the_copy_of_a_closing_message_is_not_part_of_the_artifacts_text():
    copy = chunk("That was all", False, id="closing-message-copy")
    assert folded([chunk("4"), copy, update("completed", "That was all")]).text == "4"


def test_an_answer_has_one_shape():
    bare = Answer.of(Message(context_id="c", role=Role.AGENT, parts=["Yes", FILE]))
    made = Answer.of(folded([chunk(["Yes", FILE]), DONE]))
    assert attrs.evolve(made, task=None, task_id="") == bare
    assert (bare.text, bare.parts, bare.state) == ("Yes", (FILE,), TaskState.COMPLETED)


@pytest.mark.parametrize("state", ["input-required", "auth-required", "failed"])
def test_artifacts_come_before_a_question_or_a_reason(state):
    assert Answer.of(folded([update(state, "Why?")])).text == "Why?"
    answer = Answer.of(folded([chunk("Draft"), update(state, "Why?")]))
    assert (answer.text, answer.task.status.text) == ("Draft", "Why?")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hush@h.test/a",
        "https://h.test/a?k=hush",
        "https://me:h@ush?@h.test/a",
        "https://me:hu/sh@h.test/a",
    ],
)
def test_a_webhook_shows_no_password(url):
    assert "url='https://h.test/a'" in repr(PushConfig(url=url))
