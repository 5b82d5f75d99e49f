"""Images as people save them: in tasks, in conversations, and in and out of the sandbox."""

import base64
import io
import json

import numpy as np
import PIL.Image
import pyarrow
import pyarrow.parquet
import pytest

from playing import Played, heard, write_rows
from turncredit.envs import Call, Image, Prompted, Result, tool
from turncredit.envs.columns import read_tasks
from turncredit.envs.conversations import Conversation
from turncredit.envs.corners import Corners
from turncredit.envs.prompted import prompt_of
from turncredit.envs.snapshot import split
from turncredit.episodes.images import data_uri, encoded, opened
from turncredit.errors import TurncreditError
from turncredit.stages.ancestry import marks_of, unseen

# Four greys, so that any turn or flip shows, and every mode can hold it.
UPRIGHT = PIL.Image.fromarray(np.kron([[0, 80], [160, 255]], np.ones((16, 24))).astype(np.uint8)).convert("RGB")


def saved(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def rotated(kind):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    return saved(UPRIGHT.rotate(90, expand=True), kind, exif=exif)


def see_through():
    values = np.array(UPRIGHT.convert("RGBA"))
    values[16:, 24:] = 0  # black, and transparent
    return PIL.Image.fromarray(values)


GREYS = np.array(UPRIGHT.convert("L"))
FILES = {
    "exif.jpg": rotated("JPEG"),
    "exif.png": rotated("PNG"),
    "cmyk.JPEG": saved(UPRIGHT.convert("CMYK"), "JPEG"),
    "palette.gif": saved(UPRIGHT.quantize(), "GIF"),
    "palette.png": saved(see_through().quantize()),
    "transparent.png": saved(see_through()),
    "transparent.webp": saved(see_through(), "WEBP", lossless=True),
    "16-bit.png": saved(PIL.Image.fromarray(GREYS.astype(np.uint16) * 257)),
    "16-bit.tif": saved(PIL.Image.fromarray(GREYS.astype(np.uint16) * 257), "TIFF"),
    "float.tiff": saved(PIL.Image.fromarray(GREYS.astype(np.float32) / 255), "TIFF"),
    "grey.bmp": saved(UPRIGHT.convert("L"), "BMP"),
    "misnamed.jpg": saved(UPRIGHT),
}


def asking(folder, image, name="image-code", **settings):
    return Played(
        name, write_rows(folder / "tasks.jsonl", [{"prompt": "What?", "answer": "7", "image": image}]), **settings
    )


def python(code):
    return [Call("python", {"code": code})]


def assert_upright(image):
    assert opened(image).mode == "RGB" and np.abs(np.array(opened(image), int) - np.array(UPRIGHT)).mean() < 1.5


@pytest.mark.parametrize("name", FILES)
def test_an_ordinary_image_is_the_same_picture_to_the_model_and_to_its_code(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    played = asking(tmp_path, name)
    episode = played(python("image.copy()"), "<answer>7</answer>")
    assert episode.success
    assert_upright(played.tasks[0].images[0])
    assert_upright(episode.turns[0].observations[0].images[0])


def test_an_8k_image_is_cropped_in_full_resolution(tmp_path):
    large = PIL.Image.new("RGB", (7680, 4320), "red")
    large.paste(UPRIGHT, (7000, 4000))
    large.save(tmp_path / "8k.png", compress_level=1)
    episode = asking(tmp_path, "8k.png")(python("image.crop((7000, 4000, 7048, 4032))"), python("image.rotate(180)"))
    crop, whole = (turn.observations[0].images[0] for turn in episode.turns)
    assert_upright(crop)
    assert opened(whole).size == large.size


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (FILES["exif.jpg"][:-60], "is corrupt"),
        (saved(UPRIGHT)[:-40], "is corrupt"),
        (b"", "is corrupt"),
        (b"%!PS-Adobe-3.0 EPSF-3.0", "in none of the formats"),
        (saved(PIL.Image.new("1", (10_000, 9_000))), "is over the limit of 80,000,000 pixels"),
        (saved(PIL.Image.new("1", (20_000, 20_000))), "is over the limit of 80,000,000 pixels"),
    ],
    ids=["cut jpeg", "cut png", "empty", "postscript", "90 megapixels", "400 megapixels"],
)
def test_a_corrupt_or_oversized_image_is_refused_by_name(tmp_path, data, fault):
    (tmp_path / "scan.png").write_bytes(data)
    with pytest.raises(TurncreditError, match=rf"tasks.jsonl, line 1: image 1 \(scan.png\) .*{fault}"):
        asking(tmp_path, "scan.png")


@pytest.mark.parametrize(
    ("source", "fault"),
    [("gone.png", "is missing"), ("https://a.test/b.png", "never fetched"), ("a b!", "neither"), (7, "must be")],
)
def test_a_source_that_is_no_image_is_named(tmp_path, source, fault):
    with pytest.raises(TurncreditError, match=f"line 1: image 1 .*{fault}"):
        asking(tmp_path, source)


def test_every_way_to_give_an_image_gives_the_same_task(tmp_path):
    image = encoded(UPRIGHT)
    (tmp_path / "data" / "scans").mkdir(parents=True)
    (tmp_path / "data" / "scans" / "a.png").write_bytes(image.data)
    (tmp_path / "data" / "t.csv").write_text('Prompt,answer,Images\nWhat?,7,"[""scans\\\\a.png""]"\n')
    row = {"prompt": "What?", "answer": "7", "picture": {"bytes": image.data, "path": "a.png"}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "t.parquet")
    found = [asking(tmp_path, each).tasks for each in (data_uri(image), base64.encodebytes(image.data).decode())]
    found += [
        Played("prompts", tmp_path / "data").tasks,
        Played("prompts", tmp_path / "t.parquet", columns={"image": "picture"}).tasks,
    ]
    assert found == [found[0]] * 4 and found[0][0].images == (image,)


def test_the_same_question_about_another_image_is_another_task(tmp_path):
    pictures = [data_uri(encoded(UPRIGHT.rotate(angle))) for angle in (0, 180, 0)]
    rows = [{"key": n, "prompt": "What?", "answer": "7", "image": each} for n, each in enumerate(pictures)]
    first, *others = read_tasks(tmp_path / write_rows(tmp_path / "t", rows), model=Prompted.task_model)
    assert [task.key for task in unseen(split(others, 2)[1], marks_of([]), marks_of([first]))] == ["1"]


def test_images_in_messages_stay_with_their_messages(tmp_path):
    one, two = encoded(UPRIGHT), encoded(UPRIGHT.rotate(180))
    user = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]}
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "python", "arguments": "{}"}}]}
    result = {"role": "tool", "content": [{"type": "image_url", "image_url": {"url": data_uri(two)}}]}
    messages = [{"role": "system", "content": "Look."}, user, call, result, {"role": "assistant", "content": "7"}]
    rows = [
        {"messages": messages, "images": [data_uri(one)]},
        {"messages": json.dumps(messages[:2]), "image": data_uri(one)},
    ]
    (task,) = read_tasks(tmp_path / write_rows(tmp_path / "c", rows[:1]), model=Conversation)
    conversation = Conversation.of(task)
    assert [each.parts() for each in conversation.opening] == [["Look."], [one, "What?"]]
    assert next(conversation.replies()).observations[0].images == (two,)
    (task,) = read_tasks(tmp_path / write_rows(tmp_path / "p", rows[1:]), model=Prompted.task_model)
    assert prompt_of(task) == conversation.opening
    assert Prompted(task, show_images=False).start()[1].images == ()
    assert Prompted(task, show_images=False).start()[1].text == "What?\n\nAttached: image 1."
    with pytest.raises(TurncreditError, match="line 1 has a message with a place for an image, and no image"):
        list(read_tasks(tmp_path / write_rows(tmp_path / "c", [{"messages": messages}]), model=Conversation))


def test_marks_in_a_text_place_its_images_and_tasks_can_be_split_by_image(tmp_path):
    one, two = encoded(UPRIGHT), encoded(UPRIGHT.rotate(180))
    rows = [{"prompt": f"A: <image> B: <image> {n}?", "images": [data_uri(one), data_uri(two)]} for n in range(30)]
    tasks = list(read_tasks(tmp_path / write_rows(tmp_path / "t", rows), model=Prompted.task_model))
    assert prompt_of(tasks[0])[0].parts() == ["A: ", one, " B: ", two, " 0?"]
    assert sorted(map(len, split(tasks, 0.5, "image"))) == [0, 30]


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("image.crop(", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("print(image.size)", "the code gave no image; end it with one. It printed: (48, 32)"),
        ("image.crop((5, 5, 5, 5))", "the image is empty"),
        ("[image] * 5", "the limit is 4"),
        ("Image.new('1', (10000, 9000))", "over the limit"),
        ("import os; os._exit(0)", "before it had finished"),
    ],
)
def test_code_that_fails_or_gives_no_image_is_an_error_observation(tmp_path, code, said):
    episode = asking(tmp_path, data_uri(encoded(UPRIGHT)))(python(code), "<answer>7</answer>")
    assert heard(episode)[0].startswith("Error: ") and said in heard(episode)[0]
    assert episode.success and not episode.turns[0].observations[0].images and not episode.turns[0].calls[0].worked


def test_code_may_end_with_show_or_save_an_image_and_use_an_earlier_one(tmp_path):
    codes = [
        "ImageOps.flip(image).show()",
        "ImageOps.flip(images[1]).convert('CMYK').save('a.tif')",
        "image.resize((900, 1))",
    ]
    episode = asking(tmp_path, data_uri(encoded(UPRIGHT)))(*map(python, codes))
    _, back, sliver = (turn.observations[0].images[0] for turn in episode.turns)
    assert_upright(back)
    assert opened(sliver).size == (900, 18)


class Camera(Prompted):
    @tool
    def snap(self, name: str) -> Result:
        """Take a picture."""
        return Result("Here.", (Image(FILES.get(name, b"noise")),))


def test_a_tool_s_image_is_made_plain_and_a_corrupt_one_is_its_error(tmp_path):
    played = asking(tmp_path, None, f"{__file__}:Camera")
    episode = played([Call("snap", {"name": "exif.jpg"}), Call("snap", {"name": "other"})], "7")
    assert_upright(episode.turns[0].observations[0].images[0])
    assert "image 1 of snap is corrupt" in heard(episode)[1] and episode.success


def test_a_corner_s_crop_holds_its_number_whole_unless_that_is_wide():
    for task in list(Corners.tasks(None))[:24]:
        ink = np.array(opened(Corners(task).images[0]).convert("L")) < 128
        ink = ink[:: -1 if "bottom" in task.data["corner"] else 1, :: -1 if "right" in task.data["corner"] else 1]
        inside = ink[:99, :99].sum() / ink[:500, :500].sum()
        assert (0.3 < inside < 0.7) if task.stratum == "wide" else inside == 1
