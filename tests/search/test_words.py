import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from playwright.sync_api import expect
from serving import SCREENS, chromium, serving, tab
from support import SHARED, command, ffmpeg, result_of, write_srt, write_video

from prvr.cache import encode
from prvr.model import pick_runtime, speech
from prvr.model.sentences import SENTENCE_MODEL, SentenceEncoder
from prvr.search import Hit, forget, index_folder, library_info, open_library
from prvr.search.hits import one_list
from prvr.search.indexing import WHISPER
from prvr.search.words import finding

FILLER = [(float(n), n + 0.9, f"and then number {n} came up") for n in range(20)]
LECTURE = [
    *FILLER,
    (30, 32, "We owe this to Zoë Okonkwo,"),
    (32, 35, "who measured the <b>glaciers"),
    (50, 52, "東京タワーに行きました"),
]


@pytest.fixture
def library(backbone, sentences):
    for seed, name in enumerate(["lecture", "silent", "other/talk"]):
        write_video(Path(f"v/{name}.mp4"), frames=60, rate=1, seed=seed)
    write_srt("v/lecture.en.srt", LECTURE), write_srt("v/other/talk.srt", FILLER[:5])
    index_folder("v", backbone=backbone, sentences=sentences)


def first(query, **options):
    (hit,) = open_library().search(query, 1, **{"tracks": "words"} | options)
    return Path(hit.video).stem, hit.start, hit.end


def test_exact_words_find_their_lines_whatever_the_case_accents_endings_or_script(library, monkeypatch):
    monkeypatch.setattr(finding, "BY_SIGNS", 2), monkeypatch.setattr(finding, "BY_MEANING", 1)
    assert first("OKONKWO") == first("zoe") == ("lecture", 30, 32) and first("東京") == ("lecture", 50, 52)
    assert first('Okonkwo" AND (measuring* a glacier') == ("lecture", 30, 35)
    assert first("number 3", under="v/other")[0] == "talk" and first("?!")
    assert not open_library().search("Okonkwo", tracks="words", under="v/silent.mp4")


def test_the_sentence_encoder_gives_the_mean_of_transformers_own_tokens(sentences):
    encoder, texts = SentenceEncoder(sentences, pick_runtime("cpu", "fp32")), ["a", "who invented printing", "b"]
    plain = transformers.AutoModel.from_pretrained(sentences)
    for text, vector in zip(texts, encoder(texts)):
        mean = plain(torch.tensor([encoder.tokenizer.encode(text).ids])).last_hidden_state[0].mean(0).detach()
        assert vector == pytest.approx((mean / mean.norm()).numpy(), abs=1e-5)


def test_tracks_choose_what_is_searched_and_a_result_shows_its_words(library, capsys):
    best = result_of("prvr-search query Okonkwo", capsys)["results"][0]
    assert (best["text"], best["text_origin"], best["weak"]) == ("We owe this to Zoë Okonkwo,", "subtitles", False)
    assert not any(each["text"] for each in result_of("prvr-search query Okonkwo --tracks pictures", capsys)["results"])
    assert command("prvr-search query Okonkwo") == 0 and "0:30.0 (subtitles): We owe" in capsys.readouterr().out
    assert "only by a sentence" in command("prvr-search query --like v/silent.mp4@1 --tracks words")
    Path("library.h5.words").unlink()
    assert "has no words" in command("prvr-search query a --tracks words")
    assert "library.h5.words is missing" in capsys.readouterr().err


def test_words_follow_their_files_without_encoding_a_frame(library, monkeypatch, capsys):
    encoded, call = [], SentenceEncoder.__call__
    monkeypatch.setattr(encode, "embed_frames", None)
    monkeypatch.setattr(SentenceEncoder, "__call__", lambda self, texts: encoded.extend(texts) or call(self, texts))
    write_srt("v/silent.srt", [(5, 6, "a pangolin")]), Path("v/other/talk.srt").write_text("<html>")
    Path("v/lecture.mp4").rename("v/renamed.mp4"), Path("v/lecture.en.srt").rename("v/renamed.srt")
    assert command("prvr-search index v") == 0 and encoded == ["a pangolin"]
    assert "talk.srt: it has no timed lines" in capsys.readouterr().err
    assert first("pangolin")[0] == "silent" and first("Okonkwo")[0] == "renamed"
    assert library_info()["words"] == {"subtitles": 2} and library_info()["videos"] == 3
    index_folder("v")
    assert "Nothing left to do" in capsys.readouterr().err
    index_folder("v", exclude="silent.srt")
    assert library_info()["words"] == {"subtitles": 1}
    index_folder("v", exclude="")
    forget("v/renamed.mp4")
    assert b"okonkwo" not in Path("library.h5.words").read_bytes().lower() and first("pangolin")[0] == "silent"


def test_words_take_turns_with_pictures_that_match():
    seen = [Hit(f"seen{n}", 0, 1, 0.3 - n / 100, 0, weak=n > 1) for n in range(4)]
    said = [Hit(f"said{n}", 0, 1, 0.9 - n / 100, 0, text="a dog") for n in range(5)] + [
        Hit("seen2", 1, 2, 0.1, 1, text="dog")
    ]
    hits = one_list(seen, said, 20)
    assert [hit.video for hit in hits] == [
        "said0",
        "seen0",
        "said1",
        "seen1",
        "said2",
        "said3",
        "said4",
        "seen2",
        "seen3",
    ]
    assert (np.diff([hit.score for hit in hits]) <= 0).all() and (hits[7].text, hits[7].weak) == ("dog", False)


def test_the_page_shows_the_words_and_chooses_tracks(library):
    with serving(Path()) as client, chromium() as browser:
        for screen in SCREENS:
            with tab(browser, client, screen) as page:
                page.keyboard.type("glaciers"), page.keyboard.press("Enter")
                expect(page.locator("#results .said").first).to_have_text(
                    "who measured the glaciers subtitles", timeout=30_000
                )
                page.get_by_role("button", name="Pictures").click()
                expect(page.locator("#results li").first).to_be_visible()
                expect(page.locator("#results .said:visible")).to_have_count(0)


# Model-written, for the sentences of LJ Speech in their order.
PARAPHRASES = [
    "how print is unlike the other handicrafts on show",
    "it is a fairly recent thing",
    "people in China made prints from carved wood long before the Dutch",
    "the forerunners of real books",
    "metal type was invented around 1450",
    "by the way, it is a good specimen of beautiful lettering",
    "la primera Biblia impresa",
    "nobody has ever done better",
]
MUSIC = "aevalsrc='0.2*exp(-3*mod(t,0.4))*(sin(2*PI*220*pow(2,mod(7*floor(t/0.4),12)/12)*t)+sin(2*PI*110*t))':s=16000"


@pytest.mark.shared
@pytest.mark.slow
def test_speech_is_found_to_the_second_resumes_and_is_never_invented(backbone, on_the_hub, monkeypatch):
    on_the_hub(SENTENCE_MODEL), on_the_hub(WHISPER)
    with (SHARED / "speech/transcripts.tsv").open() as file:
        said = dict(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    starts = [25 + 75.5 * n for n in range(8)]  # the third runs across the end of the first block
    inputs = [part for name in said for part in ("-i", SHARED / f"speech/{name}.flac")]
    delays = "".join(f"[{n}]aresample=16000,adelay={1000 * start:.0f}[s{n}];" for n, start in enumerate(starts))
    mix = f"{delays}{MUSIC}:d=600,volume=0:enable='not(between(mod(t,75.5),40,70))'[m];"
    mix += "[m]" + "".join(f"[s{n}]" for n in range(8)) + "amix=9:normalize=0;color=s=64x64:r=1:d=600"
    Path("v").mkdir(), ffmpeg(*inputs, "-filter_complex", mix, "v/long.mp4")
    listened, listen = [], speech.Transcriber.listen

    def interrupted(self, path, start, duration):
        listened.append(start)
        for block in listen(self, path, start, duration):
            yield block
            if len(listened) == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(speech.Transcriber, "listen", interrupted)
    with pytest.raises(KeyboardInterrupt):
        index_folder("v", backbone=backbone, speech=True)
    index_folder("v", speech=True), index_folder("v", speech=True)
    assert listened == [0, pytest.approx(starts[2], abs=1)]

    library = open_library()
    for text, start in zip(said.values(), starts):
        (hit,) = library.search(text, 1)
        assert abs(hit.start - start) < 2 and hit.text_origin == "model-transcribed", text
    found = [library.search(text, 1, tracks="words")[0].start - start for text, start in zip(PARAPHRASES, starts)]
    assert sum(-2 < offset < 10 for offset in found) >= 6
    every = library.search("music", 100, tracks="words")
    assert len(every) >= 8 and all(
        any(start - 1 < hit.start < hit.end < start + 11 for start in starts) for hit in every
    )


@pytest.mark.shared
@pytest.mark.slow
def test_real_clips_are_found_by_what_is_said_and_those_without_clear_speech_get_no_words(backbone, on_the_hub):
    """The voice detector hears nothing in video24 and video7202. In video1820 it does, and Whisper only guesses."""
    on_the_hub(SENTENCE_MODEL), on_the_hub(WHISPER)
    Path("v").mkdir()
    for number in (176, 9560, 24, 7202, 1820):
        shutil.copy(SHARED / f"videos/with_sound/video{number}.mp4", "v")
    index_folder("v", backbone=backbone, speech=True)
    library = open_library()
    for text, name, second in [("Amish", "video176", 10), ("computers matter in every career", "video9560", 4)]:
        (hit,) = library.search(text, 1, tracks="words")
        assert Path(hit.video).stem == name and hit.start < second < hit.end, text
    assert {Path(hit.video).stem for hit in library.search("music", 100, tracks="words")} == {"video176", "video9560"}
