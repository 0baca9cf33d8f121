"""Vision-language models that answer a question about a picture: here, or behind an endpoint."""

import base64
import io
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

import requests
from PIL import Image
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from ...common.errors import UserError
from ...common.formats import Json

MAX_ANSWER_TOKENS, MAX_REASONING_TOKENS = 24, 2048
QUESTIONS_A_BATCH = {"cpu": 6, "gpu": 12}
CONCURRENCY = 16
RETRIES = Retry(6, backoff_factor=0.5, status_forcelist=(408, 429, 500, 502, 503, 504), allowed_methods=None)

Question = tuple[bytes, str]  # a JPEG, and what to ask of it
Labeller = Callable[[Sequence[Question]], Iterator[tuple[int, str]]]  # yields each one's index and answer


def local_labeller(name: str) -> Labeller:
    """In the device's fastest precision. A checkpoint's own 16 bits are far slower on a CPU that lacks them."""
    from ...model.device import kind_of
    from ...model.hub import from_transformers
    from ...model.runtime import pick_runtime

    runtime = pick_runtime()
    device, batch = runtime.device, QUESTIONS_A_BATCH[kind_of(runtime.device)]
    with from_transformers(name) as transformers:
        processor = transformers.AutoProcessor.from_pretrained(name, padding_side="left")
        model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype=runtime.dtype)
    model.to(device)
    if hasattr(processor.image_processor, "do_image_splitting"):
        processor.image_processor.do_image_splitting = False  # a packed frame has no detail for 16 tiles

    def ask(questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        for start in range(0, len(questions), batch):
            some = questions[start : start + batch]
            chats = [[{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": q}]}] for _, q in some]
            prompts = [processor.apply_chat_template(chat, add_generation_prompt=True) for chat in chats]
            images = [[Image.open(io.BytesIO(jpeg))] for jpeg, _ in some]
            inputs = processor(text=prompts, images=images, padding=True, return_tensors="pt").to(device, model.dtype)
            tokens = model.generate(**inputs, max_new_tokens=MAX_ANSWER_TOKENS, do_sample=False)
            answers = processor.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
            yield from enumerate(answers, start)

    return ask


def endpoint_labeller(name: str, endpoint: str) -> Labeller:
    """Any server with OpenAI's chat completions. A key, if it needs one, goes in $PRVR_API_KEY."""
    url = f"{endpoint.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
    session = requests.Session()
    session.mount(url, HTTPAdapter(max_retries=RETRIES, pool_maxsize=CONCURRENCY))
    if key := os.environ.get("PRVR_API_KEY"):
        session.headers["Authorization"] = f"Bearer {key}"

    limits: Json = {"max_tokens": MAX_ANSWER_TOKENS, "temperature": 0}

    def post(messages: list[Json]) -> requests.Response:
        """Reasoning models refuse both usual limits by name. They count their thoughts as tokens, so need more."""
        nonlocal limits
        asked = limits
        response = session.post(
            url, json={"model": name, "messages": messages, **asked}, timeout=120, allow_redirects=False
        )
        refused = [key for key in ("max_tokens", "temperature") if key in asked and key in response.text]
        if response.status_code != requests.codes.bad_request or not refused:
            return response
        limits = {key: value for key, value in limits.items() if key not in refused}
        limits |= {"max_completion_tokens": MAX_REASONING_TOKENS} if "max_tokens" in refused else {}
        return post(messages)

    def answer(jpeg: bytes, question: str) -> str:
        image = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"}}
        try:
            response = post([{"role": "user", "content": [image, {"type": "text", "text": question}]}])
            if response.status_code == requests.codes.ok:
                return response.json()["choices"][0]["message"]["content"] or ""
            cause = f"it answered {response.status_code}: {' '.join(response.text.split())[:200]}"
        except requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError:
            cause = "it kept failing, or cannot be reached"
        except requests.RequestException, LookupError, TypeError:
            cause = "it is not an OpenAI-compatible endpoint, such as http://HOST:8000/v1"
        raise UserError(f"Could not ask {url}: {cause}. Mend that and run the same command: the answers are kept.")

    def ask(questions: Sequence[Question]) -> Iterator[tuple[int, str]]:
        threads = ThreadPoolExecutor(CONCURRENCY)
        try:
            asked = {threads.submit(answer, *question): index for index, question in enumerate(questions)}
            for done in as_completed(asked):
                yield asked[done], done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    return ask
