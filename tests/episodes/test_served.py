"""The template that a model is served with gives, from OpenAI's messages, the prompts that it was trained on."""

import copy
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scripted import FAMILIES, tokenizer
from toy_envs import Notebook
from turncredit.envs import Call, Message, Task
from turncredit.envs.conversations import Conversation
from turncredit.episodes.chat import Chat
from turncredit.episodes.dialects import Code
from turncredit.stages.conversations import imitation

TOOLS = Notebook(Task("task")).tools
WORDS = st.sampled_from(["Yes.", 'Say "é"\nnow', "a <b> & c", "{{ 1 }}"])
ARGUMENTS = st.fixed_dictionaries({"text": WORDS})
ROUNDS = st.lists(st.tuples(WORDS, st.lists(ARGUMENTS, max_size=2), st.booleans(), WORDS), max_size=3)


def served(family, template, messages, tools=TOOLS):
    return tokenizer(family).apply_chat_template(
        messages, tools, chat_template=template, tokenize=False, add_generation_prompt=True
    )


@pytest.mark.parametrize("family", [name for name in FAMILIES if "think" not in name])
def test_a_server_renders_a_conversation_as_training_did_and_as_a_recorded_prefix_is(family):
    chat = Chat(tokenizer(family))
    template = chat.served_template(TOOLS)

    @given(st.booleans(), st.booleans(), ROUNDS, st.booleans())
    def check(system, greets, rounds, with_tools):
        tools = TOOLS if with_tools else []
        messages = [{"role": "system", "content": "Help."}] * system
        messages += [{"role": "assistant", "content": "Welcome."}] * greets + [{"role": "user", "content": "Hi."}]
        for words, calls, preface, heard in rounds:
            calls = calls[: 1 if "llama3_" in family else 2]  # its template refuses two
            listed = [{"id": str(n), "function": {"name": "note", "arguments": each}} for n, each in enumerate(calls)]
            content = words if not calls or (preface and family != "gemma4") else ""
            messages.append({"role": "assistant", "content": content} | ({"tool_calls": listed} if calls else {}))
            results = [{"role": "tool", "tool_call_id": each["id"], "content": heard} for each in listed]
            messages += results or [{"role": "user", "content": heard}]
        task = Task("task", {"messages": [*copy.deepcopy(messages), {"role": "assistant", "content": "Bye."}]})
        trained = chat.decode(imitation([task], chat, tools, 8192).episodes[0].turns[-1].prompt())
        if family == "smolvlm":  # its template puts a space before an earlier reply, which training leaves to the model
            trained = re.sub("Assistant: ?", "Assistant: ", trained).rstrip()
        assert served(family, template, messages, tools or None) == trained
        conversation = Conversation.of(task)
        prefix = conversation.history(list(conversation.replies())[:-1])
        assert chat.decode(chat.prompt(prefix, tools, [])) == trained

    check()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_greeting_is_the_assistants_in_every_template(family):
    chat = Chat(tokenizer(family))
    greeted, asked = (
        chat.prompt([Message("system", "Help."), Message(role, "Welcome."), Message("user", "Hi.")], TOOLS, [])
        for role in ("assistant", "user")
    )
    assert greeted != asked and "Welcome." in chat.decode(greeted)


def test_the_template_options_and_code_calls_are_built_in():
    asked = [{"role": "user", "content": [{"type": "text", "text": "Hi."}]}]
    quiet = Chat(tokenizer("qwen3"), options={"enable_thinking": False})
    expected = quiet.decode(quiet.prompt([Message("user", "Hi.")], TOOLS, []))
    assert "</think>" in expected
    assert served("qwen3", quiet.served_template(TOOLS), [{"role": "user", "content": "Hi."}]) == expected

    python = [{"type": "function", "function": {"name": "python", "parameters": {"properties": {"code": {}}}}}]
    coding = Chat(tokenizer("smolvlm"), dialect=Code())
    expected = coding.decode(coding.prompt([Message("user", "Hi.")], python, []))
    assert served("smolvlm", coding.served_template(python), asked, None) == expected


@pytest.mark.parametrize("family", ["smollm2", "gemma", "smolvlm", "llama3_1"])
def test_a_served_model_is_prompted_as_before_when_it_is_trained_again(family):
    chat, again = Chat(tokenizer(family)), copy.copy(tokenizer(family))
    again.chat_template = chat.served_template(TOOLS)
    called = [Message("assistant", "", calls=[Call("add", {"a": 1})]), Message("tool", "</tool_response>", name="add")]
    opening = [Message("system", "Help."), Message("user", "Hi."), *called]
    assert Chat(again).prompt(opening, TOOLS, []) == chat.prompt(opening, TOOLS, [])
