"""The class folders in `train/` and `test/`, laid out as other sets are published."""

import shutil


def _images(source):
    """Each image's split, class number from 1, and file."""
    folders = [(split, each) for split in ("train", "test") for each in sorted((source / split).iterdir())]
    numbered = enumerate(folders, 1)
    return [(split, number, file) for number, (split, each) in numbered for file in sorted(each.iterdir())]


def _copy(file, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def _write(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines))


def as_cub(source, folder):
    images = [(number, f"{number:03d}.{file.parent.name}", file) for _, number, file in _images(source)]
    for _, name, file in images:
        _copy(file, folder / "images" / name / file.name)
    rows = list(enumerate(images, 1))
    _write(folder / "images.txt", (f"{row} {name}/{file.name}" for row, (_, name, file) in rows))
    _write(folder / "image_class_labels.txt", (f"{row} {number}" for row, (number, _, _) in rows))
    _write(folder / "train_test_split.txt", (f"{row} {row % 2}" for row, _ in rows))
    _write(folder / "classes.txt", dict.fromkeys(f"{number} {name}" for number, name, _ in images))
    _copy(images[0][2], folder / "attributes/example.png")
    return folder


def as_sop(source, folder):
    lines = {split: ["image_id class_id super_class_id path"] for split in ("train", "test")}
    for row, (split, number, file) in enumerate(_images(source), 1):
        path = f"kind{number % 2}_final/{111085122000 + number}_{file.stem}.PNG"
        _copy(file, folder / path)
        lines[split].append(f"{row} {number} {number % 2 + 1} {path}")
    for split, each in lines.items():
        _write(folder / f"Ebay_{split}.txt", each)
    return folder


def as_csv(source):
    """As Excel saves it where the comma is the decimal mark, and in reverse."""
    rows = [
        f"{file.parent.name};{split}\\{file.parent.name}\\{file.name};{split}"
        for split, _, file in _images(source)
    ]
    (source / "all.csv").write_bytes("\r\n".join(["Label;File;Split", *rows[::-1], ""]).encode("utf-8-sig"))
    return source / "all.csv"
