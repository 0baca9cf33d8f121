"""The packed picture is the one that a player shows."""

from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from support import colour_of, command, ffmpeg, moving_picture, pack_folder, plain_video, result_of

from prvr.prep import Dataset
from prvr.video.excerpt import write_excerpt

FORMATS = {
    "libx264": ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "yuv422p10le", "yuv444p10le", "gray"],
    "ffv1": ["yuv420p12le", "yuv420p16le", "yuv411p", "yuv410p", "yuv440p", "gbrp10le", "gray16le", "bgr0"],
    "prores_ks": ["yuv422p10le"],
    "rawvideo": ["nv12", "yuyv422", "uyvy422"],
    "libvpx-vp9": ["yuv420p", "yuv420p10le"],
}
CONTAINERS = {"libx264": ["mp4", "mkv", "mov", "ts"], "ffv1": ["mkv"], "prores_ks": ["mov"], "rawvideo": ["mkv"]}
# The picture is made coarse before it is compared, so that a crop which is a pixel off centre counts for little.
SQUARE = "scale='max(224,224*dar)':'max(224,224/dar)':flags=bicubic,format=rgb24,crop=224:224"


def coarse(picture):
    return np.asarray(Image.fromarray(picture).reduce(8), float)


def shown_by_ffmpeg(path):
    output = ffmpeg("-i", path, "-vf", SQUARE, "-frames:v", 1, "-f", "rawvideo", "-")
    return np.frombuffer(output.stdout, np.uint8).reshape(224, 224, 3)


def random_video(seed, codec, pixels):
    random = np.random.default_rng(seed)
    width, height = 2 * random.integers(90, 220, 2) + (codec == "ffv1") * random.integers(2, size=2)
    Image.fromarray(moving_picture(0, seed, (24, 24))).resize((width, height), Image.Resampling.BICUBIC).save("in.png")
    matrix, levels = random.choice(["bt709", "smpte170m", "bt2020nc"]), random.choice(["tv", "pc"])
    aspect, container = random.choice(["1", "1", "4/3", "8/9", "2"]), random.choice(CONTAINERS.get(codec, ["webm"]))
    tagged = pixels.startswith("yuv") and codec != "prores_ks"
    scale = f"scale=out_color_matrix={matrix.removesuffix('nc')}:out_range={levels}," * tagged
    tags = ["-colorspace", matrix, "-color_range", levels] * tagged
    path = Path(f"videos/{seed}-{pixels}-{width}x{height}-{matrix}-{levels}.{container}")
    ffmpeg(
        "-loop",
        1,
        "-i",
        "in.png",
        "-frames:v",
        3,
        "-vf",
        f"{scale}format={pixels},setsar={aspect}",
        "-c:v",
        codec,
        *tags,
        path,
    )
    if container in ("mp4", "mov"):
        with av.open(str(path)) as source, av.open(f"turned.{container}", "w") as turned:
            stream = turned.add_stream_from_template(source.streams.video[0], opaque=True)
            stream.set_display_rotation(int(random.choice([0, 90, 180, -90])))
            for packet in filter(lambda each: each.size, source.demux()):
                packet.stream = stream
                turned.mux(packet)
        Path(f"turned.{container}").replace(path)
    return path


def test_any_size_depth_range_matrix_aspect_and_turn_gives_ffmpegs_picture():
    Path("videos").mkdir()
    kinds = [(codec, pixels) for codec in FORMATS for pixels in FORMATS[codec]]
    paths = [random_video(seed, *kind) for seed, kind in enumerate(kinds * 3)]
    packed = pack_folder(frames=1)
    errors = {path.name: abs(coarse(packed[path.name][0][0]) - coarse(shown_by_ffmpeg(path))).mean() for path in paths}
    assert {name: error for name, error in errors.items() if error > 3} == {}


def test_ten_bits_with_a_crop_at_an_odd_pixel():
    plain_video("videos/ten.mp4", "", 0, "-pix_fmt", "yuv420p10le", source="smptebars=s=854x480:r=5:d=1")
    assert pack_folder(frames=1)["ten.mp4"][0][0, 60, 130].tolist() == pytest.approx([0, 189, 0], abs=3)


@pytest.fixture
def hdr():
    tags = ["-color_primaries", "bt709", "-color_trc", "bt709", "-colorspace", "bt709", "-qp", 0]
    plain_video("videos/sdr.mp4", "", 0, *tags, source="testsrc2=s=256x144:r=5:d=1,eq=saturation=0.6")
    for transfer in ("arib-std-b67", "smpte2084"):
        convert = f"zscale=t={transfer}:p=bt2020:m=bt2020nc:npl=203,format=yuv420p10le"
        tags = ["-color_primaries", "bt2020", "-color_trc", transfer, "-colorspace", "bt2020nc", "-qp", 0]
        ffmpeg("-i", "videos/sdr.mp4", "-vf", convert, *tags, f"videos/{transfer}.mov")


def test_hdr_comes_back_to_the_picture_that_it_was_made_from(hdr):
    pictures = {name: coarse(frames[0]) for name, (frames, _) in pack_folder(frames=1).items()}
    assert max(abs(picture - pictures["sdr.mp4"]).mean() for picture in pictures.values()) < 5


def test_clips_of_hdr_are_tone_mapped_and_tagged_so(hdr, backbone, capsys):
    assert command(f"prvr-search index videos --backbone {backbone}") == 0
    results = result_of("prvr-search query bars --clips out", capsys)["results"]
    expected = coarse(shown_by_ffmpeg("videos/sdr.mp4")).mean((0, 1))
    for result in results:
        with av.open(result["clip"]) as clip:
            frame = next(clip.decode(video=0))
        assert (frame.color_trc, frame.color_primaries, frame.colorspace) == (1, 1, 1)  # BT.709
        assert coarse(shown_by_ffmpeg(result["clip"])).mean((0, 1)) == pytest.approx(expected, abs=8)
    assert len({result["video"] for result in results}) == 3


@pytest.mark.parametrize(
    "tag", [*(f"matrix_coefficients={n}" for n in (8, 10, 11, 14)), *(f"transfer_characteristics={n}" for n in (9, 10))]
)
def test_rare_colour_tags_decode(tag):
    plain_video("videos/a.mp4", "green", 1, "-bsf:v", f"h264_metadata={tag}")
    assert pack_folder(frames=1)["a.mp4"][0][0, 99, 99].tolist() == pytest.approx([0, 128, 0], abs=20)


@pytest.mark.parametrize(("codec", "pixels"), [("qtrle", "argb"), ("png", "rgba"), ("prores_ks", "yuva444p10le")])
def test_transparency_is_shown_over_grey(codec, pixels):
    shape = "color=black:s=64x64:r=5:d=1,format=gbrap,geq=r=0:g=0:b=0:a='255*between(X,16,47)*between(Y,16,47)'"
    Path("videos").mkdir()
    ffmpeg("-f", "lavfi", "-i", shape, "-c:v", codec, "-pix_fmt", pixels, "videos/a.mov")
    picture = pack_folder(frames=1)["a.mov"][0][0]
    assert picture[112, 112].max() < 5 and picture[9, 9].tolist() == pytest.approx([128] * 3, abs=3)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_still_that_is_the_default_track_is_not_the_film(order):
    inputs = ["-i", plain_video("film.mp4", "red", 5), "-i", plain_video("still.mp4", "green", 0.1)]
    flags = [f"-disposition:v:{order[0]}", "0", f"-disposition:v:{order[1]}", "default", f"-c:v:{order[1]}", "mjpeg"]
    Path("videos").mkdir()
    ffmpeg(*inputs, "-map", order[0], "-map", order[1], *flags, "videos/film.mkv")
    assert colour_of(pack_folder(frames=2)["film.mkv"][0]) == "red"
    assert Dataset("shards/custom").split("val").videos.duration[0] == pytest.approx(5)


def test_a_clip_keeps_its_sound_in_step():
    beep = ["-f", "lavfi", "-i", "sine=d=6,volume=0:enable='lt(t,3)'", "-c:a", "ac3"]
    Path("videos").mkdir()
    ffmpeg("-i", plain_video("a.mp4", seconds=6), *beep, "-output_ts_offset", 8, "videos/a.mkv")
    write_excerpt(Path("videos/a.mkv"), 2, 5, Path("clip.mp4"))
    sound = np.frombuffer(ffmpeg("-i", "clip.mp4", "-ac", 1, "-ar", 8000, "-f", "f32le", "-").stdout, np.float32)
    assert len(sound) / 8000 == pytest.approx(3, abs=0.1) and np.argmax(sound > 0.03) / 8000 == pytest.approx(
        1, abs=0.06
    )
