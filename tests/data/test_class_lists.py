"""Lists of images and labels, as people and spreadsheets write them."""

import pytest

from raysr.data.class_lists import read_list
from raysr.data.classes import open_classes
from raysr.errors import InputError
from tests.styles.metric.parts import write_classes

ROWS = [("a/1 x.jpg", "cat"), ("b/2.PNG", "dög")]


def rows_of(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(row.path, row.label) for row in read_list(str(tmp_path / "list.csv")).rows]


@pytest.mark.parametrize(
    "content",
    [
        "a/1 x.jpg,cat\nb/2.PNG,dög",
        "cat,a/1 x.jpg\ndög,b/2.PNG\n",
        "a/1 x.jpg cat\n./b/2.PNG   dög\n",
        "\ufeffPath;Label\r\na\\1 x.jpg;cat\r\n;\r\nb\\2.PNG;dög\r\n",
        'Pets,,\n\nid,"Class ID",file\n1, "cat" , "a/1 x.jpg"\n2,dög,b/2.PNG\n,,\n',
        'path,label,note\n(file),(text),\na/1 x.jpg,cat,"one\n\ntwo"\nb/2.PNG,dög,\n',
        "image\tlabel\tnote\na/1 x.jpg\tcat\tone, two\nb/2.PNG\tdo\u0308g\n".encode("utf-16"),
    ],
)
def test_the_ways_of_writing_a_list_give_the_same_rows(tmp_path, content):
    assert rows_of(tmp_path, content) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no row with an image's path and a label"),
        ("a.jpg\nb.jpg\n", "has no row with an image's path and a label"),
        ("a.jpg,cat\nb.jpg,\n", r"list.csv:2: b.jpg has no label"),
        ("a.jpg,cat\n\nb,dog\n", r"list.csv:3: expected an image's path, not 'b'"),
        ("a.jpg,cat\nb.jpg,dog,big\n", r"list.csv:2: has more than 2 columns"),
        ('a.jpg,cat\nb.jpg,"dog\nc.jpg,dog\n', r"list.csv:2: a quote is not closed"),
        ("a.jpg;7\nb.jpg;1,11085E+11\n", r"list.csv:2: .*a spreadsheet has rounded"),
        ("1,a.jpg,cat\n", r"list.csv:1: it is not clear which column"),
        ("a.jpg,d\xf6g\n".encode("cp1252"), r"list.csv:1: not UTF-8"),
    ],
)
def test_a_list_that_is_wrong_or_ambiguous_is_refused_with_its_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, content)


def test_one_label_typed_in_two_ways_is_one_class(tmp_path):
    rows = rows_of(tmp_path, "a.jpg,12.0\nb.jpg,12\nc.jpg,Black\xa0Tern\nd.jpg,Black  Tern\ne.jpg,1.05\n")
    assert [label for _, label in rows] == ["12", "12", "Black Tern", "Black Tern", "1.05"]


def test_rows_without_a_split_are_warned_of(tmp_path, caplog):
    (tmp_path / "list.csv").write_text("path,label,split\na.jpg,1,Test.\nb.jpg,1,\n")
    assert [row.path for row in read_list(str(tmp_path / "list.csv")).rows_of("test")] == ["a.jpg"]
    assert "list.csv:3: 1 row(s) have no split" in caplog.text


@pytest.fixture
def pets(tmp_path):
    """A list in the format of In-Shop's partition, with one more column."""
    write_classes(tmp_path / "img", ["c9", "c10", "c11"], images=2)
    rows = [
        f"img/{name}/{number}.png    {name} {('query', 'gallery')[number]} {number + 5}"
        for name in ("c9", "c10", "c11")
        for number in range(2)
    ]
    file = tmp_path / "list.txt"
    file.write_text("\n".join(["6", "image_name item_id evaluation_status camera", *rows, ""]))
    return file


def test_a_split_and_a_range_of_classes_choose_rows(pets):
    found = open_classes(pets, channels=1, split="gallery", classes=(1, 2))
    assert sorted(found.names) == ["img/c10/1.png", "img/c9/1.png"]
    assert found.extras["camera"].tolist() == [6, 6]
    assert open_classes(pets.parent / "img", channels=1, classes=(2, 3)).class_names == ["c10", "c11"]
    with pytest.raises(InputError, match=r"split: .*Did you mean 'query'"):
        open_classes(pets, channels=1, split="queries")
    with pytest.raises(InputError, match="classes: there are only 3 classes"):
        open_classes(pets, channels=1, classes=(2, 4))


def test_missing_and_repeated_files_are_named_by_their_lines(pets):
    (pets.parent / "img/c9/1.png").unlink()
    with pytest.raises(InputError, match=r"c9/1.png.*does not exist \(.*list.txt:4\)"):
        open_classes(pets, channels=1)
    assert len(open_classes(pets, channels=1, skip_bad=True)) == 5
    pets.write_text(pets.read_text() + "img/c9/0.png c10 query 1\n")
    with pytest.raises(InputError, match=r"list.txt:9: img/c9/0.png is on line 3 too"):
        open_classes(pets, channels=1, skip_bad=True)


def test_paths_start_from_root_or_are_absolute(pets, tmp_path):
    (tmp_path / "lists").mkdir()
    moved = pets.rename(tmp_path / "lists/list.txt")
    with pytest.raises(InputError, match="`root` names another folder"):
        open_classes(moved, channels=1)
    expected = open_classes(moved, channels=1, root=str(tmp_path)).digests
    moved.write_text(moved.read_text().replace("img/", f"{tmp_path}/img/"))
    assert open_classes(moved, channels=1).digests == expected
