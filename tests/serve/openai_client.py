"""Uses the serve example through OpenAI's own client. This starts the server and then runs it:

    cargo test --example serve -- --ignored official_client

The model is the tiny one of examples/common/tiny_llama.rs, which has a token for each byte.
"""

# ruff: noqa: ANN001, ANN003, ANN201, ANN202

import string
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor

import openai
from openai.types import Model
from openai.types.chat import ChatCompletion, ChatCompletionChunk

CONTEXT = 160
END = "257"
LETTERS = {str(ord(letter) - ord("!")): 100 for letter in string.ascii_lowercase}
HELLO = [{"role": "user", "content": "hello"}]
HELLO_TOKENS = 10  # The template adds three to each message, and two at the end.

client = openai.OpenAI(
    base_url=sys.argv[1],
    api_key="unused",
    max_retries=0,
    http_client=openai.DefaultHttpxClient(trust_env=False),
)
model = client.models.list().data[0].id


def create(**changes):
    """By default, twenty of the likeliest letters."""
    usual = {"messages": HELLO, "temperature": 0, "logit_bias": LETTERS, "max_tokens": 20}
    return client.chat.completions.create(**{"model": model, **usual, **changes})


def text(**changes):
    return create(**changes).choices[0].message.content


class OfficialClient(unittest.TestCase):
    def outcome(self, **changes):
        """The text, the reason for its end and its tokens, which streaming must not change."""
        whole = create(**changes)
        chunks = list(create(stream=True, stream_options={"include_usage": True}, **changes))
        # The client takes what it is given, so its own definitions are applied here.
        ChatCompletion.model_validate(whole.to_dict())
        for chunk in chunks:
            ChatCompletionChunk.model_validate(chunk.to_dict())
        self.assertEqual({(chunk.id, chunk.model) for chunk in chunks}, {(chunks[0].id, model)})

        *pieces, last, usage = chunks
        (choice,) = whole.choices
        streamed = "".join(piece.choices[0].delta.content for piece in pieces)
        self.assertEqual(streamed, choice.message.content)
        self.assertEqual(last.choices[0].finish_reason, choice.finish_reason)
        self.assertEqual((usage.choices, usage.usage), ([], whole.usage))
        self.assertEqual(whole.usage.prompt_tokens, HELLO_TOKENS)
        self.assertEqual(whole.usage.total_tokens, HELLO_TOKENS + whole.usage.completion_tokens)
        return streamed, choice.finish_reason, whole.usage.completion_tokens

    def test_models(self):
        (listed,) = client.models.list()
        Model.model_validate(listed.to_dict())
        self.assertEqual(client.models.retrieve(model), listed)
        for ask in [lambda: client.models.retrieve("no/such"), lambda: create(model="no/such")]:
            with self.assertRaisesRegex(openai.NotFoundError, "no/such") as caught:
                ask()
            self.assertEqual(caught.exception.code, "model_not_found")

    def test_limits_and_the_end_token(self):
        whole = text()
        self.assertRegex(whole, "^[a-z]{20}$")
        self.assertEqual(self.outcome(), (whole, "length", 20))
        self.assertEqual(self.outcome(max_completion_tokens=4), (whole[:4], "length", 4))
        self.assertEqual(self.outcome(max_tokens=None)[1:], ("length", CONTEXT - HELLO_TOKENS))
        self.assertEqual(self.outcome(logit_bias={END: 100}), ("", "stop", 1))

    def test_stop_texts(self):
        varied = {"temperature": 2, "seed": 1}
        whole = text(**varied)
        stop = whole[9:12]
        start = whole.index(stop)
        for stops in [stop, ["?", stop]]:
            self.assertEqual(self.outcome(stop=stops, **varied), (whole[:start], "stop", start + 3))
        self.assertEqual(self.outcome(stop=whole[-2:] + "?", **varied), (whole, "length", 20))

    def test_sampling(self):
        self.assertEqual(text(temperature=1, seed=-3), text(temperature=1, seed=-3))
        self.assertNotEqual(text(temperature=2), text(temperature=2))
        self.assertEqual(text(temperature=1, top_p=0), text())
        self.assertGreater(len(set(text(frequency_penalty=2))), len(set(text(presence_penalty=-2))))

    def test_forms_of_messages(self):
        def conversation(role, content):
            earlier = [{"role": role, "content": "x"}, *HELLO, {"role": "assistant", "content": ""}]
            return create(messages=[*earlier, {"role": "user", "content": content}], n=1, user="me")

        plain = conversation("system", "a\nb")
        parts = conversation("developer", [{"type": "text", "text": part} for part in "ab"])
        self.assertEqual((plain.choices, plain.usage), (parts.choices, parts.usage))
        self.assertEqual(plain.usage.prompt_tokens, 23)

    def test_the_streaming_helper(self):
        request = {"messages": HELLO, "temperature": 0, "logit_bias": LETTERS, "stop": text()[2]}
        with client.chat.completions.stream(model=model, **request) as stream:
            message = stream.get_final_completion().choices[0].message
        self.assertEqual((message.role, message.content), ("assistant", text(**request)))

    def test_requests_at_once(self):
        def ask(content):
            return text(messages=[{"role": "user", "content": content}])

        contents = ["one", "two" * 30]
        with ThreadPoolExecutor() as pool:
            self.assertEqual(list(pool.map(ask, contents)), [ask(each) for each in contents])

    def test_bad_requests(self):
        image = {"type": "image_url", "image_url": {"url": "data:,"}}
        for key, value, cause in [
            ("messages", [], "at least one"),
            ("messages", [{"role": "tool", "content": ""}], r"messages\[0\].role"),
            ("messages", [{"role": "user", "content": [image]}], r"messages\[0\].content"),
            ("messages", [*HELLO, {"role": "system", "content": ""}], "must come first"),
            ("temperature", 2.5, "temperature: must be from 0 to 2"),
            ("top_p", -1, "top_p"),
            ("presence_penalty", 3, "presence_penalty"),
            ("max_tokens", 0, "max_tokens"),
            ("max_tokens", -1, "max_tokens"),
            ("logit_bias", {"258": 1}, "no token 258"),
            ("stop", list("abcde"), "at most 4"),
            ("n", 2, "n: only 1"),
            ("logprobs", True, "logprobs"),
            ("tools", [{"type": "function", "function": {"name": "f"}}], "tools"),
            ("response_format", {"type": "json_object"}, "response_format"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(openai.BadRequestError, cause):
                create(**{key: value})

    def test_a_prompt_that_is_too_long(self):
        with self.assertRaises(openai.BadRequestError) as caught:
            create(messages=[{"role": "user", "content": "x" * CONTEXT}], stream=True)
        error = caught.exception
        self.assertEqual(
            (error.type, error.param, error.code),
            ("invalid_request_error", "messages", "context_length_exceeded"),
        )


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
